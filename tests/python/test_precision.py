"""Modules that are exported in f32 and loaded in 16 bits."""

import copy
import math

import opsrunner
import pytest
import torch
import transformers
from export_models import OTHERS, REAL, SEVEN
from exporting import BATCH, Function, error, expected, load, randomised
from torch import nn
from torch.nn import functional

TYPES = [torch.float16, torch.bfloat16]
F32_MIN = torch.finfo(torch.float32).min


@pytest.fixture(params=["cpu", "gpu"])
def context(request):
    return request.getfixturevalue(request.param)


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / ((centred * centred).mean(-1, keepdim=True) + 1e-12).sqrt()


def softmax(x):
    powers = x.exp()
    return powers / powers.sum(-1, keepdim=True)


def mean_pool(x, mask):
    weights = mask[..., None].float()
    return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def sinusoids(steps):
    angles = steps[:, None].float() * torch.exp(-math.log(1e4) * torch.arange(8) / 8)
    return torch.cat([angles.sin(), angles.cos()], -1)


def outer_sinusoids(positions):
    return (torch.logspace(0, -4, 8)[:, None] @ positions[None].float()).transpose(0, 1).cos()


def alibi(scores, positions):
    return (scores + 0.7 * positions).softmax(-1)


def buckets(distances):
    return (torch.log(distances.float() / 8) / math.log(1000) * 300).long()


def fake_quantise(x):
    return torch.round(x * 1.37 + 0.25) / 1.37


def attend(x, mask):
    return functional.scaled_dot_product_attention(x, x * 0.5, x, (1 - mask.float()) * -1e9)


def local_variance(x):
    window = torch.full((1, 1, 3), 1 / 3)
    return (functional.conv1d(x * x, window) + 1e-8).sqrt()


def distances(a, b):
    return (a.pow(2).sum(-1, keepdim=True) + b.pow(2).sum(-1) - 2 * a @ b.T).sqrt()


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


LARGE = torch.tensor([[300.0, 1, 2, 3], [-400, 500, 0, 9]])
SMALL = torch.tensor([[2e-4, -3e-4, 1e-4, 4e-4], [0, 0, 0, 0]])
TINY = 1e-8 * seeded(4, 4)
HIDDEN = torch.tensor([[False, False], [True, False]])
FAR = torch.tensor([0, 501, 2049, 8001, 70001])

CASES = {
    "rms norm": (rms_norm, LARGE),
    "rms norm of small values": (rms_norm, SMALL),
    "layer norm": (layer_norm, LARGE),
    "layer norm of small values": (layer_norm, SMALL),
    "normalize": (functional.normalize, torch.tensor([[300.0, 400], [0, 0], [6e4, 6e4]])),
    "normalize in L1": (lambda x: functional.normalize(x, p=1), torch.tensor([[6e4, 5e4], [0, 0]])),
    "deviation": (lambda x: x.std(-1), LARGE * 50),
    "cosine": (functional.cosine_similarity, LARGE, LARGE.flip(1) + 100),
    "dot product": (lambda a, b: (a * b).sum(-1) / 1000, LARGE, LARGE + 1),
    "norm by einsum": (lambda x: torch.einsum("bd,bd->b", x, x).sqrt(), LARGE),
    "gram matrix": (lambda x: x @ x.T / 4096, LARGE),
    "distances": (distances, seeded(3, 16) * 200, seeded(5, 1, 16)[:, 0] * 200),
    "convolution of squares": (local_variance, LARGE[:, None]),
    "pooling of squares": (lambda x: functional.lp_pool1d(x, 2, 2), LARGE[:, None]),
    "geometric pooling": (lambda x: x.clamp(min=1e-6).pow(3).mean(-1).pow(1 / 3), LARGE),
    "softmax by hand": (softmax, torch.tensor([[20.0, 21, 19], [-30, -31, -29]])),
    "logsumexp": (lambda x: x.exp().sum(-1).log(), torch.tensor([[40.0, 41], [-40, -41]])),
    "log of a softmax": (lambda x: x.softmax(-1).log(), torch.tensor([[0.0, 30]])),
    "log of a sigmoid's complement": (lambda x: (1 - x.sigmoid()).log(), torch.tensor([9.0])),
    "softplus": (lambda x: (1 + x.exp()).log(), torch.tensor([15.0, 50])),
    "a count": (
        mean_pool,
        seeded(2, 70001, 1) + 3,
        (torch.arange(2) == 0)[:, None].repeat(1, 70001),
    ),
    "a running count": (lambda m: m.float().cumsum(0).long()[-3:], torch.ones(4099).bool()),
    "a tiny epsilon": (lambda x: x / (x.abs() + 1e-12), SMALL),
    "a tiny threshold": (lambda x: x.abs() < 1e-9, SMALL),
    "a large threshold": (lambda x: x > 1e9, torch.tensor([1.0, math.inf])),
    "a large factor and back": (lambda x: (x * 1e5).relu() * 1e-5, LARGE),
    "a tiny factor and back": (lambda x: (x * 1e-9).relu() * 1e9, LARGE),
    "a temperature": (lambda x: (x / 0.001).softmax(-1), LARGE),
    "integer steps": (sinusoids, FAR[:4]),
    "floating steps": (sinusoids, torch.tensor([0.0, 992, 4096])),
    "an outer product of positions": (outer_sinusoids, FAR[:4]),
    "a range of positions": (lambda x: x + torch.arange(8000.0, 8000 + 4).sin(), SMALL),
    "differences of positions": (lambda p: p.float() - (p - 1).float(), FAR),
    "alibi": (alibi, seeded(2, 4), torch.arange(4000, 4004)),
    "buckets": (buckets, FAR[1:]),
    "remainders of positions": (lambda p: p.float() % 7 + p.float() // 1000, FAR),
    "a variance": (lambda x: x / (x.var(-1, keepdim=True) + 1e-5).sqrt(), LARGE * 50),
    "a long product": (lambda x: x.prod(-1).abs().log2(), LARGE + 1),
    "rounding": (fake_quantise, torch.arange(200.0)),
    "a mask of -1e9": (lambda x, m: x.masked_fill(~m, -1e9).softmax(-1), LARGE[:, :2], HIDDEN),
    "an added extreme": (lambda x, m: (x + ~m * F32_MIN).softmax(-1), LARGE[:, :2], HIDDEN),
    "an added -1e4": (lambda x, m: (x + ~m * -1e4).softmax(-1), LARGE[:, 2:] / 8, HIDDEN),
    "a stored mask": (lambda x: (x + torch.tensor([[-1e9], [0]])).softmax(-1), LARGE / 100),
    "a padded mask": (lambda x: functional.pad(x, (0, 0, 0, 1), value=-1e30).softmax(-1), SMALL),
    "a mask for the least": (lambda x, m: (x + ~m * 1e9).amin(0)[0], LARGE[:, :2], HIDDEN),
    "a mask for attention": (attend, seeded(1, 1, 2, 8), HIDDEN.long()),
    "integer features": (lambda n: n.float()[None] @ torch.full((5, 2), 1e-2), FAR),
    "a weighted mean of positions": (lambda x, p: x @ p.float() / 100, seeded(2, 5).abs(), FAR),
    "a bound just below 1": (lambda p: torch.logit(p, 1e-6), torch.tensor([1.0, 0.25, 0])),
    "a bound by where": (lambda p: (1 - torch.where(p > 0.9999, 0.9999, p)).log(), torch.ones(2)),
    "a masked mean by a product": (
        lambda m, x: m.float() @ x / m.sum(),
        torch.ones(1, 4096).bool(),
        torch.full((4096, 2), 20.0),
    ),
    "a count by a product": (
        lambda m: m.float() @ torch.ones(301, 1) == 301,
        torch.ones(1, 301).bool(),
    ),
    "positions by a product": (
        lambda m: (m.float() @ torch.ones(301, 301).triu()).sin(),
        torch.ones(1, 301).bool(),
    ),
    "a matrix of tiny weights": (lambda x: rms_norm(x @ TINY * 1e6), LARGE),
}


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_that_of_f32_but_for_its_own_rounding(name, context, tmp_path):
    function, *tensors = CASES[name]
    opsrunner.export(Function(function), {f"x{i}": x for i, x in enumerate(tensors)}, tmp_path)
    for dtype in TYPES:
        narrow = [x.to(dtype) if x.is_floating_point() else x for x in tensors]
        wanted = function(*(x.float() if x.is_floating_point() else x for x in narrow))
        found = load(context, tmp_path, dtype).run({f"x{i}": x for i, x in enumerate(narrow)})
        found = found["output"].cpu()
        if not wanted.is_floating_point():
            assert torch.equal(found, wanted), dtype
            continue
        unit = torch.finfo(dtype).eps
        scale = wanted.abs().amax(-1, keepdim=True) if wanted.dim() else wanted.abs()
        assert ((found.double() - wanted).abs() <= 2 * unit * scale).all(), (dtype, found, wanted)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.weight * rms_norm(x)


@pytest.mark.parametrize("value", [1e5, -1e5])
@pytest.mark.parametrize(
    "weight", ["0.weight", "1.weight", "1.bias", "2.weight", "3.weight", "4.running_mean"]
)
def test_a_weight_that_does_not_fit_is_named(weight, value, cpu, tmp_path):
    layers = [Scale(), nn.Linear(4, 4), nn.LayerNorm(4), Scale(), nn.BatchNorm1d(4)]
    module = nn.Sequential(*layers).eval()
    module.state_dict()[weight].view(-1)[1] = value
    opsrunner.export(module, {"input": LARGE}, tmp_path)
    with pytest.raises(opsrunner.Error, match=f"'{weight}' .* 100000, which does not fit f16"):
        load(cpu, tmp_path, "f16")
    assert load(cpu, tmp_path, "bf16").run({"input": LARGE.bfloat16()})["output"].isfinite().all()


def test_a_variance_beyond_f16_is_no_error(context, tmp_path):
    module = randomised(nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)))
    module[1].running_var.fill_(2e5)
    opsrunner.export(module, {"input": LARGE[None]}, tmp_path)
    found = load(context, tmp_path, "f16").run({"input": LARGE[None].half()})["output"]
    assert error(found, module(LARGE[None]).detach()) < 2e-3


def test_a_mask_that_arrives_in_16_bits_equals_the_extreme(cpu, tmp_path):
    opsrunner.export(Function(lambda mask: mask == F32_MIN), {"mask": torch.zeros(2)}, tmp_path)
    mask = torch.tensor([0, torch.finfo(torch.float16).min]).half()
    assert load(cpu, tmp_path, "f16").run({"mask": mask})["output"].tolist() == [False, True]


def check_against_pytorch(context, folder, module, inputs):
    """In each type, the export may be twice as far from f32 as the module is in that type."""
    wanted = expected(module, inputs)
    for dtype in TYPES:
        peer = copy.deepcopy(module).to(dtype)
        for name, buffer in module.named_buffers():
            if name.endswith("inv_freq"):  # As `from_pretrained` keeps it.
                owner, _, key = name.rpartition(".")
                setattr(peer.get_submodule(owner), key, buffer)
        narrow = {n: x.to(dtype) if x.is_floating_point() else x for n, x in inputs.items()}
        found, theirs = load(context, folder, dtype).run(narrow), expected(peer, narrow)
        for name in wanted:
            assert found[name].dtype == dtype
            errors = error(found[name], wanted[name]), error(theirs[name], wanted[name])
            assert errors[0] <= 2 * errors[1] < 0.2, (name, dtype)


@pytest.mark.parametrize(
    "name", ["t5_encoder", "deberta", "gpt_neox", "gpt2_eager", "efficientnet", "unet"]
)
def test_a_model_is_as_exact_as_in_pytorch(name, context, tmp_path):
    model = OTHERS[name]
    module = model.module()
    opsrunner.export(module, model.inputs(2, 9), tmp_path, model.dynamic)
    check_against_pytorch(context, tmp_path, module, model.inputs(3, 21))


def at_positions(ids, start):
    positions = start + torch.arange(ids.shape[1])[None]
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": positions}


@pytest.mark.parametrize("start", [500, 8000])
def test_llama_keeps_its_angles_at_far_positions(start, context, tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**REAL, intermediate_size=64, vocab_size=96, use_cache=False)
    module = randomised(transformers.LlamaForCausalLM(config))
    inputs = at_positions(torch.randint(96, (1, 24)), start)
    opsrunner.export(module, inputs, tmp_path)
    check_against_pytorch(context, tmp_path, module, inputs)


def test_real_smollm2_with_its_large_activations(checkpoint, cpu, tmp_path):
    folder = checkpoint("SmolLM2-135M-Instruct")
    module = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_cache=False
    )
    inputs = at_positions(torch.tensor([[504, 3575, 282, 4649, 314, 7042, 28, 284]]), 4000)
    opsrunner.export(module, inputs, tmp_path)
    check_against_pytorch(cpu, tmp_path, module, inputs)


@pytest.mark.parametrize("name", ["resnet18", "bert", "vit"])
def test_a_model_gets_the_kernels_of_its_half_export(name, context, tmp_path):
    model = SEVEN[name]
    module, inputs = model.module(), model.inputs(2, 9)
    narrow = {n: x.half() if x.is_floating_point() else x for n, x in inputs.items()}
    dynamic = dict.fromkeys(inputs, BATCH)
    opsrunner.export(module, inputs, tmp_path / "f32", dynamic)
    opsrunner.export(module.half(), narrow, tmp_path / "f16", dynamic)
    runners = load(context, tmp_path / "f32", "f16"), load(context, tmp_path / "f16")
    mixed, half = (runner.setup(narrow) for runner in runners)
    assert [(k.op, k.kernel) for k in mixed.kernels] == [(k.op, k.kernel) for k in half.kernels]
    assert mixed.workspace_bytes == half.workspace_bytes
