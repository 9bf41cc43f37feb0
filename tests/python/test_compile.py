"""`torch.compile` with our backend gives what the module gives."""

import copy
import gc
import re
import warnings
import weakref
from pathlib import Path

import opsrunner
import pretrained_models as small
import pytest
import torch
import torchvision
import transformers
from opsrunner.pytorch import backend
from opsrunner.pytorch._compile.piece_runner import PieceRunner
from torch import nn
from torch._dynamo.utils import counters

# As the entry point of an installed package does it, which test_wheel.py covers.
if "opsrunner" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, "opsrunner")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    torch.compiler.reset()
    counters.clear()
    torch.manual_seed(0)
    place = request.getfixturevalue(request.param).device
    with torch.no_grad(), torch.backends.cudnn.flags(allow_tf32=False), warnings.catch_warnings():
        warnings.filterwarnings("error", "opsrunner")
        yield place


@pytest.fixture
def runs(monkeypatch):
    """The pieces that have run."""
    found, plain = [], PieceRunner.run
    monkeypatch.setattr(
        PieceRunner, "run", lambda self, *rest: found.append(self) or plain(self, *rest)
    )
    return found


def compiled(module, **settings):
    return torch.compile(module, backend="opsrunner", fullgraph=True, **settings)


def assert_same(ours, theirs, *inputs):
    torch.testing.assert_close(
        ours(*inputs), theirs(*inputs), atol=1e-4, rtol=1e-4, check_stride=True
    )


def autocast_depth():
    """PyTorch drops its casts of the weights only when this returns to 0."""
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def bert():
    return transformers.BertModel(transformers.BertConfig(**small.PLAIN, intermediate_size=48))


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**small.SIZES, use_cache=False))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("make", [bert, llama])
def test_a_transformer_is_one_piece_for_all_shapes(make, freeze, device, runs):
    model = make().eval().to(device)

    def logits(ids, mask):
        return model(ids, attention_mask=mask)[0]

    ours = compiled(logits, dynamic=True, options={"freeze": freeze})
    for batch, tokens in [(3, 7), (2, 19), (5, 9)]:
        ids = torch.randint(96, (batch, tokens), device=device)
        mask = (torch.arange(tokens) < torch.arange(batch)[:, None] + 3).long().to(device)
        assert_same(ours, logits, ids, mask)
    assert (counters["stats"]["unique_graphs"], len(runs), len(set(runs))) == (1, 3, 1)
    with pytest.raises(opsrunner.Error, match="96"):
        ours(ids * 0 + 96, mask)


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_pytorchs_own_transformer_is_one_piece(settings, device, runs):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **settings).eval().to(device)
    ours, x = compiled(layer), torch.randn(3, 5, 16, device=device)
    ahead = torch.ones(5, 5, dtype=torch.bool, device=device).triu(1)
    # On a GPU, PyTorch's fast path takes the tanh form of GELU, whatever the layer says.
    on_cpu = copy.deepcopy(layer).cpu()

    def theirs(*inputs):
        return on_cpu(*(own if own is None else own.cpu() for own in inputs)).to(device)

    for masks in [(), (ahead,), (None, ahead[1:4]), (ahead, ahead[1:4])]:
        assert_same(ours, theirs, x, *masks)

    def attend(x):
        return layer.self_attn(x, x, x, ahead[1:4], need_weights=False)[0]

    torch.testing.assert_close(compiled(attend)(x), attend(x))
    assert len(runs) == 5


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_resnet_is_one_piece(layout, device, runs):
    model = torchvision.models.resnet18().eval().to(device, memory_format=layout)
    ours = compiled(model)
    for batch in (2, 3, 4):
        assert_same(ours, model, torch.randn(batch, 3, 32, 32).to(device, memory_format=layout))
    assert (len(runs), len(set(runs))) == (3, 2)


@pytest.mark.parametrize("freeze", [False, True])
def test_it_follows_changes_to_weights_and_buffers(freeze, device):
    def make():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval().to(device)

    model, other, x = make(), make(), torch.randn(2, 3, 8, 8, device=device)
    ours, second = (compiled(own, options={"freeze": freeze}) for own in (model, other))
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[1].running_mean.add_(1),
        lambda: model.load_state_dict(make().state_dict()),
        lambda: setattr(model[0], "bias", nn.Parameter(model[0].bias + 1)),
        lambda: setattr(model[0].weight, "data", model[0].weight + 1),
        lambda: setattr(model[0].weight, "data", model[0].weight.mT),
        lambda: torch.utils.swap_tensors(model[0].bias, nn.Parameter(model[0].bias + 1)),
        *([] if freeze else [lambda: model[0].weight.data.add_(1)]),
    ]
    for change in changes:
        change()
        assert_same(ours, model, x)
        assert_same(second, other, x)


@pytest.mark.parametrize("freeze", [False, True])
def test_the_weights_go_with_their_module(freeze, device):
    model = nn.Linear(4, 4).to(device)
    compiled(model, options={"freeze": freeze})(torch.ones(2, 4, device=device))
    storage = weakref.ref(model.weight.untyped_storage())
    del model
    gc.collect()
    assert storage() is None


def test_pytorch_computes_the_constants_that_we_cannot(device, runs):
    def function(x):
        return x * torch.hann_window(4, device=device) + torch.linspace(0, 1, 4, device=device)

    assert_same(compiled(function), function, torch.randn(4, device=device))
    assert len(runs) == 1


def test_writes_and_views_are_as_in_pytorch(device):
    def step(x, total):
        total.add_(x.sum(0))
        y = (x * total).T.sin()
        return y, y[1:, ::2], x[0], y.T.reshape(-1) + y.as_strided((1,), (1,), 3)

    x, totals = torch.randn(3, 4, device=device), [torch.ones(4, device=device) for _ in range(2)]
    ours = compiled(step)
    for _ in range(2):
        found = ours(x, totals[0])
        torch.testing.assert_close(found, step(x, totals[1]), check_stride=True)
    torch.testing.assert_close(*totals)
    assert found[1].untyped_storage().data_ptr() == found[0].untyped_storage().data_ptr()
    assert found[2].data_ptr() == x.data_ptr()


def test_only_the_ops_that_we_lack_are_left_to_pytorch(device, runs):
    def function(x, count):
        y = x.exp()
        values = (
            torch.linalg.svdvals(y) + y.double().cumsum(0).float()[0] + torch.rand(4, device=device)
        )
        return values.tanh() * y.shape[0] + y.mean() + count + torch.rand(4, device=device)

    def seeded(own):
        return lambda *inputs: torch.manual_seed(1) and own(*inputs)

    ours = seeded(compiled(function, dynamic=True))
    with pytest.warns(
        UserWarning, match="(?s)leaves these ops to PyTorch.*svd.*float64.*generator"
    ):
        assert_same(ours, seeded(function), torch.randn(6, 4, device=device), 3)
        assert len(runs) <= 3
        assert_same(ours, seeded(function), torch.randn(7, 4, device=device), -2)


def test_under_autograd_it_steps_aside(device, runs):
    model, x = nn.Linear(4, 2).to(device), torch.ones(3, 4, device=device)
    ours = compiled(model)
    with torch.enable_grad(), pytest.warns(UserWarning, match="does not compute gradients"):
        ours(x).sum().backward()
    assert (model.bias.grad.tolist(), runs) == ([3, 3], [])
    with torch.inference_mode():
        assert_same(ours, model, x)
    assert len(runs) == 1


def test_autocast_gives_pytorchs_types(device):
    model, x = (
        nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).to(device),
        torch.randn(3, 8, device=device),
    )
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        torch.testing.assert_close(compiled(model)(x), model(x), atol=0.05, rtol=0.02)


def test_the_manuals_code_runs(device, runs):
    page = (Path(__file__).resolve().parents[2] / "docs/guides/torch-compile.md").read_text()
    code = re.search(r"(?ms)^```python\n(.*?)^```", page)[1]
    exec(code, {})
    assert len(runs) == 1


def test_an_unknown_option_is_an_error(device):
    with pytest.raises(Exception, match="'freeze', but not"):
        compiled(torch.sin, options={"max_autotune": True})(torch.ones(2, device=device))
