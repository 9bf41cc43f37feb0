"""`export` compares the graph with the module, and refuses what differs or would not run."""

import inspect
import math
import os

import opsrunner
import pytest
import torch
import torch.nn.functional as F
from export_models import OTHERS, SEVEN
from exporting import BATCH, Function, load, named
from opsrunner.pytorch import _aten, _products, _proof, _written
from opsrunner.pytorch._nodes.values import node
from torch import nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def refusal(module, inputs, folder, dynamic=None):
    with pytest.raises(opsrunner.Error) as caught:
        opsrunner.export(module, inputs, folder / "out", dynamic)
    assert caught.value.code == "unsupported"
    assert not (folder / "out").exists()
    assert len(str(caught.value).splitlines()) <= 3
    return str(caught.value)


def place_of(function):
    return f"at {__file__}:{inspect.getsourcelines(function)[1]}"


def inside(function):
    return named(first=nn.Identity(), block=named(odd=Function(function)), last=nn.Identity())


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x if torch.compiler.is_compiling() else 2 * x, torch.zeros(3, 4)),
        (lambda x: x if torch.compiler.is_compiling() else 2 * x, X.bfloat16()),
        (lambda x: x if torch.compiler.is_exporting() else x.abs(), torch.ones(1)),
        (lambda x: x if torch.compiler.is_exporting() else x.clamp(-20, 20), X.repeat(9, 1)),
        (lambda x: x if torch.compiler.is_exporting() else x * x, torch.zeros(3, 4).long()),
        (lambda x: x if torch.compiler.is_exporting() else x.flip(1), torch.ones(3, 4).bool()),
        (lambda x: (x if torch.compiler.is_exporting() else -x).argmax(1), torch.zeros(3, 4)),
        (lambda x: x.log().sum() * (1 + torch.compiler.is_exporting()), torch.ones(3, 4)),
        (lambda x: x.half() if torch.compiler.is_exporting() else x, X),
        (lambda x: x + 1 if type(x) is torch.Tensor else x + 2, X),
    ],
)
def test_a_branch_that_only_the_trace_takes_is_refused(function, example, tmp_path):
    message = refusal(inside(function), {"x": example}, tmp_path)
    assert "the export of Sequential would not compute what the module does" in message
    assert f"in block.odd (Function), {place_of(function)}" in message


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "takes a branch or a size from a tensor's values"),
        (lambda x: torch.from_numpy(x.numpy()), "torch.export cannot trace Sequential"),
        (lambda x: x if torch.equal(x, -x) else -x, "takes a branch or a size"),
        (lambda x: x.double(), "is torch.float64"),
        (lambda x: x / len(x), "'batch' cannot be dynamic"),
        (lambda x: x @ X, "torch.export cannot trace Sequential"),
        (lambda x: torch.special.airy_ai(x), "aten.special_airy_ai.default"),
    ],
)
def test_a_refusal_names_the_module_and_the_line_and_prints_nothing(
    function, words, tmp_path, capfd
):
    message = refusal(inside(function), {"x": X}, tmp_path, {"x": BATCH})
    assert words in message
    assert "in block.odd" in message
    assert place_of(function) in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("translation", "words"),
    [
        (lambda x: node("sin", [x], x.dtype, x.shape), "has a relative error of"),
        (lambda x: node("softmax", [x], x.dtype, x.shape, dim=5), "would not run: block.odd: "),
        (lambda x: node("narrow", [x], x.dtype, x.shape, length=3), "at batch=4"),
        (lambda x: int(math.inf), "cannot be translated: OverflowError"),
    ],
)
def test_a_faulty_translation_is_refused(translation, words, monkeypatch, tmp_path):
    monkeypatch.setitem(_aten.table._TABLE, "relu.default", translation)
    function = lambda x: x.relu() if words != "at batch=4" else x.abs().relu()  # noqa: E731
    message = refusal(inside(function), {"x": X}, tmp_path, {"x": BATCH})
    assert words in message
    assert f"in block.odd (Function), {place_of(function)}" in message


def test_a_query_that_sees_no_key_refuses_nothing(tmp_path):
    def attend(x, seen):
        return (x @ x.mT).masked_fill(~seen, -math.inf).softmax(-1) @ x

    seen = torch.tensor([[False, False], [True, False]])
    opsrunner.export(Function(attend), {"x": torch.randn(2, 8), "seen": seen}, tmp_path)
    assert (tmp_path / "graph.json").exists()


def test_a_refusal_leaves_the_earlier_export(tmp_path):
    opsrunner.export(nn.Linear(4, 4), {"x": X}, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(opsrunner.Error, match="would not compute"):
        opsrunner.export(Function(lambda x: x + torch.compiler.is_exporting()), {"x": X}, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_no_new_folder(monkeypatch, tmp_path):
    def full(_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(opsrunner.Error, match="the disk is full"):
        opsrunner.export(nn.ReLU(), {"x": X}, tmp_path / "new" / "folder")
    assert not any(tmp_path.iterdir())


def test_a_module_that_fails_on_every_input_is_refused(tmp_path):
    function = lambda x: x if torch.compiler.is_exporting() else x[9]  # noqa: E731
    message = refusal(inside(function), {"x": X}, tmp_path)
    assert "fails on its example" in message
    assert place_of(function) in message


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_what_rounding_or_an_open_order_explains_is_no_reason_to_refuse(dtype, cpu, tmp_path):
    weight = torch.randn(256, 256, generator=torch.Generator().manual_seed(1)).to(dtype)

    def function(x):
        y = F.linear(x, weight)
        chaotic = x
        for _ in range(12):
            chaotic = F.linear(chaotic, weight).sin()
        return {
            "cancelled": F.layer_norm(y, [256]).sum(1),
            "chaotic": chaotic,
            "ties": x.round().topk(9).indices,
            "unsorted": x.topk(9, sorted=False).values,
            "near_ties": (y.softmax(1) + 100).argsort(1),
            "equal": F.gelu(y) == y * (1 + torch.erf(y / math.sqrt(2))) / 2,
            "rounded": (y.sum(1) * 1e4).floor(),
            "borderline": (y.square().mean(1) - y.var(1, correction=0) - y.mean(1) ** 2).sqrt(),
            "nan": x.log() + x / 0,
            "empty": torch.empty_like(x),
            "kept": x + 1,
        }

    x = torch.randn(40, 256, generator=torch.Generator().manual_seed(2)).to(dtype)
    opsrunner.export(Function(function), {"x": x}, tmp_path)
    assert torch.equal(load(cpu, tmp_path).run({"x": x})["kept"], x + 1)


def test_integers_stay_valid_where_few_values_are(cpu, tmp_path):
    module = Function(lambda x, ids, places: X[:1][ids] + x.gather(0, places)[:, None])
    example = {"x": X[0], "ids": torch.zeros(4).long(), "places": torch.tensor([3, 3, 2, 3])}
    opsrunner.export(module, example, tmp_path, dict.fromkeys(example, BATCH))
    single = {"x": X[0, :1], "ids": torch.tensor([0]), "places": torch.tensor([0])}
    assert torch.equal(load(cpu, tmp_path).run(single)["output"], module(*single.values()))


def test_a_weight_may_lie_at_any_address(cpu, tmp_path):
    module = nn.Linear(4, 4)
    module.bias.data = torch.frombuffer(bytearray(b"?" * 17), dtype=torch.float32, offset=1)
    opsrunner.export(module, {"x": X}, tmp_path)
    torch.testing.assert_close(load(cpu, tmp_path).run({"x": X})["output"], module(X))


def test_the_settings_in_the_environment_do_not_reach_the_proof(monkeypatch, tmp_path):
    monkeypatch.setenv("OPSRUNNER_FORCE", "linear=cublaslt.matmul")
    monkeypatch.setenv("OPSRUNNER_DUMP", str(tmp_path / "dump"))
    opsrunner.export(nn.Linear(4, 4), {"x": X}, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["graph.json", "weights.safetensors"]
    assert os.environ["OPSRUNNER_FORCE"] == "linear=cublaslt.matmul"


@pytest.mark.parametrize("name", ["gpt2", "unet", "vit"])
def test_a_large_graph_is_interpreted_and_sketched_to_the_same_effect(name, monkeypatch, tmp_path):
    monkeypatch.setattr(_written, "_MOST_NATIVE_WORK", 0)
    monkeypatch.setattr(_proof, "_FIRST_SKETCH", 0)
    monkeypatch.setattr(_products, "_SHORTEST", 8)
    sketches, run_both = [], _proof.Proof._run_both

    def noting(self, inputs, point, is_sketch):
        finding = run_both(self, inputs, point, is_sketch)
        sketches.extend([finding.verdict.name] * is_sketch)
        return finding

    monkeypatch.setattr(_proof.Proof, "_run_both", noting)
    model = (SEVEN | OTHERS)[name]
    module = model.module().half()
    inputs = {n: x.half() if x.is_floating_point() else x for n, x in model.inputs(2, 9).items()}
    opsrunner.export(module, inputs, tmp_path)
    last = [part for part in module.modules() if isinstance(part, nn.Linear | nn.Conv2d)][-1]
    last.register_forward_hook(lambda _, x, y: y * (1.1 if torch.compiler.is_exporting() else 1))
    assert "has a relative error of 0.1" in refusal(module, inputs, tmp_path)
    assert (sketches[0], sketches[-1]) == ("AGREES", "DIFFERS")
