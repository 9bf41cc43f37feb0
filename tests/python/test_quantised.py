"""A quantised checkpoint gives the logits of its dequantised twin in transformers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import opsrunner
import pretrained_models as small
import pytest
import quantised_checkpoints as written
import torch
from safetensors.torch import save_file
from small_graphs import refused

IDS = [5, 9, 33, 70, 12, 3, 88]
LLAMAS = [name for name in written.NAMES if name.startswith("llama")]
#: These do not keep all their quantised weights so.
WIDENED = ("llama-mixed", "deepseek_v3-fp8_block")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    subprocess.run([sys.executable, written.__file__, folder], cwd=folder, check=True)
    return folder


def round_to_fp8(_, inputs):
    scale = inputs[0].abs().amax(-1, keepdim=True) / 448
    return (inputs[0] / scale).to(torch.float8_e4m3fn).float() * scale


def wanted(root, name, rounds_inputs=True):
    twin = small.reference(root / name / "twin")
    for part in twin.model.modules():
        if rounds_inputs and name == "llama-fp8_channel" and isinstance(part, torch.nn.Linear):
            part.register_forward_pre_hook(round_to_fp8)
    return small.logits(twin, IDS)


def error(context, model, expected):
    logits = opsrunner.OpsRunner(context, model.graph()).run([torch.tensor([IDS])])["logits"][0]
    return float((logits.float() - expected).norm() / expected.norm())


def load(context, root, name, kind, dtype):
    if kind == "Llama":
        return opsrunner.models.Llama(context, root / name / "quantised", dtype)
    if not (root / name / "export").exists():
        opsrunner.export_pretrained(root / name / "quantised", root / name / "export", "f32")
    return opsrunner.models.Exported(context, root / name / "export", dtype)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [(own, "Llama") for own in LLAMAS] + [(own, "Exported") for own in written.NAMES],
)
def test_a_format_gives_the_logits_of_its_dequantised_model(name, kind, device, root, request):
    context, expected = request.getfixturevalue(device), wanted(root, name)
    model = load(context, root, name, kind, "f32")
    assert error(context, model, expected) < 1e-4
    with opsrunner.Engine(model, cache_tokens=32) as engine:
        (token,) = engine.submit(IDS, 1, logprobs=0)
    assert token.logprob == pytest.approx(float(expected[-1].log_softmax(-1).max()), abs=1e-3)

    stored = written.tensors_of(root / name / "quantised").values()
    packed = sum(own.nbytes for own in stored if not own.is_floating_point() or own.itemsize == 1)
    constants = model.graph().constants
    kept = sum(
        torch.Size(constants[own].shape).numel() for own in constants if own.endswith(".values")
    )
    if kind == "Exported":  # The built-in model has them in its layers' graphs.
        assert kept > packed * (0.3 if name in WIDENED else 0.9)

    # Where inputs are rounded to fp8, 16 bits tip some of them the other way. A GPU does not round
    # so few rows.
    rounds = name == "llama-fp8_channel" and device == "cpu"
    half = load(context, root, name, kind, "f16")
    assert error(context, half, wanted(root, name, rounds)) < (0.05 if rounds else 0.005)


@pytest.mark.parametrize(
    "name", ["llama-awq", "llama-act_order", "llama-w4a16_asymmetric", "llama-fp8_block"]
)
def test_ranks_share_a_quantised_llama(name, root):
    program = Path(opsrunner.__file__).parent.parent.parent / "bin" / "opsrunner"
    if not shutil.which("mpirun") or not program.exists():
        pytest.skip("needs mpirun, and the program of a CMake build")
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", program, "generate"]
    words += [root / name / "quantised", "--ids", "5,9,33", "--max-new", "6", "--ignore-eos"]
    printed = subprocess.check_output(
        [*words, "--dtype", "f32", "--device", "cpu", "--tensor-parallel"], text=True
    )
    ids, _ = small.greedy(small.reference(root / name / "twin"), [5, 9, 33], None, 6)
    assert list(map(int, printed.split(","))) == ids


@pytest.mark.parametrize("quantization", ["fp8", "int8", "int4"])
def test_an_exported_mixture_of_experts_is_quantised_at_load(quantization, root, cpu, tmp_path):
    opsrunner.export_pretrained(root / "qwen3_moe", tmp_path)
    model = opsrunner.models.Exported(cpu, tmp_path, quantization=quantization)
    assert "model.layers.0.mlp.experts.down_proj.values" in model.graph().constants
    expected = small.logits(small.reference(root / "qwen3_moe"), IDS)
    logits = opsrunner.OpsRunner(cpu, model.graph()).run([torch.tensor([IDS])])["logits"]
    # The median, since a token near a tie may go to another expert.
    errors = (logits[0] - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert 0 < errors.median() < {"fp8": 0.15, "int8": 0.03, "int4": 0.4}[quantization]
    with opsrunner.Engine(model, cache_tokens=32) as engine:
        assert engine.submit(IDS, 1).wait() == [logits[0, -1].argmax()]


def refused_by_both(cpu, folder, code, *words):
    with refused(code, *words):
        opsrunner.models.Llama(cpu, folder)
    with refused(code, *words):
        opsrunner.export_pretrained(folder, folder.parent / "export")
        opsrunner.models.Exported(cpu, folder.parent / "export")


@pytest.mark.parametrize(
    ("name", "changes", "word"),
    [
        ("llama-gptq", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ("llama-gptq", {"bits": 3}, "bits: 3"),
        ("llama-gptq", {"checkpoint_format": "marlin"}, "marlin"),
        ("llama-awq", {"version": "gemv"}, "gemv"),
        ("llama-auto_round", {"data_type": "nv_fp"}, "nv_fp"),
        ("llama-fp8", {"fmt": "e5m2"}, "e5m2"),
        ("llama-w4a16", {"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ("llama-w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("llama-w4a16", {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_an_unknown_variant_is_refused_by_name(name, changes, word, root, cpu, tmp_path):
    folder = shutil.copytree(root / name / "quantised", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= changes
    (folder / "config.json").write_text(json.dumps(config))
    refused_by_both(cpu, folder, "unsupported", word)


@pytest.mark.parametrize(
    ("name", "part", "change", "code", "word"),
    [
        ("llama-act_order", "g_idx", lambda own: own + 1, "format", "g_idx"),
        ("llama-act_order", "g_idx", lambda own: own[1:], "format", "g_idx"),
        ("llama-act_order", "g_idx", None, "format", "lacks the g_idx"),
        ("llama-w4a16_asymmetric", "weight_zero_point", None, "format", "lacks the zero points"),
        ("llama-act_order", "qzeros", lambda own: own[1:], "format", "qzeros"),
        ("llama-gptq_8", "qzeros", lambda own: own + 1, "unsupported", "symmetric"),
        ("llama-awq", "qweight", lambda own: own[:, 1:], "format", "qweight"),
        ("llama-w4a16", "weight_shape", lambda own: own + 8, "format", "weight_packed"),
        (
            "llama-w4a16_asymmetric",
            "weight_zero_point",
            lambda own: own[1:],
            "format",
            "zero points",
        ),
        ("llama-fp8_channel", "weight_scale", lambda own: own[1:], "format", "scales"),
    ],
)
def test_tensors_that_do_not_fit_each_other_are_refused(
    name, part, change, code, word, root, cpu, tmp_path
):
    tensors, folder = written.tensors_of(root / name / "quantised"), tmp_path / "model"
    folder.mkdir()
    shutil.copy(root / name / "quantised" / "config.json", folder)
    key = f"model.layers.0.mlp.down_proj.{part}"
    old = tensors.pop(key)
    save_file(
        tensors | ({key: change(old).contiguous()} if change else {}), folder / "model.safetensors"
    )
    refused_by_both(cpu, folder, code, word, "down_proj")
