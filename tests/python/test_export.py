"""What `export` writes, and what it refuses."""

import collections
import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import opsrunner
import pytest
import safetensors.torch
import torch
from exporting import BATCH, Function, error, load, named, nodes, randomised
from torch import nn

X = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))


def small():
    block = named(up=nn.Linear(4, 8), norm=nn.BatchNorm1d(8), act=nn.Hardswish(), drop=nn.Dropout())
    return randomised(named(block=block, block2=nn.Linear(8, 3)))


def test_the_command_runs_an_export(tmp_path):
    module, folder = small(), tmp_path / "new" / "földer"
    opsrunner.export(module, {"x": X}, str(folder), {"x": BATCH})
    assert sorted(os.listdir(folder)) == ["graph.json", "weights.safetensors"]
    x = torch.randn(5, 4)
    safetensors.torch.save_file({"x": x}, tmp_path / "in")
    command = [sys.executable, "-m", "opsrunner", "run", folder / "graph.json", "--device", "cpu"]
    files = ["--weights", folder / "weights.safetensors", "--inputs", tmp_path / "in"]
    subprocess.run([*command, *files, "--out", tmp_path / "out"], check=True)
    assert error(safetensors.torch.load_file(tmp_path / "out")["output"], module(x).detach()) < 1e-5


def test_weights_keep_their_names_and_tied_ones_are_stored_once(tmp_path):
    module = named(words=nn.Embedding(6, 4), head=nn.Linear(4, 6)).bfloat16()
    module.head.weight = module.words.weight
    module.unused = nn.Parameter(torch.ones(3))
    opsrunner.export(module, {"ids": torch.tensor([1, 5])}, tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "weights.safetensors")
    wanted = {"words.weight": module.words.weight, "head.bias": module.head.bias}
    torch.testing.assert_close(weights, wanted, rtol=0, atol=0)


def test_weights_of_any_layout_are_stored_by_value(tmp_path):
    module = named(strided=nn.Linear(4, 3, bias=False), shifted=nn.Linear(3, 2))
    odd = bytearray(1) + torch.randn(2).numpy().tobytes()
    module.strided.weight = nn.Parameter(torch.randn(4, 3).T)
    module.shifted.bias.data = torch.frombuffer(odd, dtype=torch.float32, offset=1)
    opsrunner.export(module, {"x": X}, tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "weights.safetensors")
    torch.testing.assert_close(weights, dict(module.state_dict()), rtol=0, atol=0)


def test_nodes_are_named_after_modules_and_a_module_selects_its_parts(tmp_path):
    opsrunner.export(small(), {"x": X}, tmp_path)
    names = [node["name"] for node in nodes(tmp_path)]
    assert names[:2] + names[-1:] == ["block.up", "block.norm", "block2"]
    assert {name.partition("/")[0] for name in names[2:-1]} == {"block.act"}
    context = opsrunner.Context("cpu", fuse=False, dump=tmp_path / "dump", dump_nodes=["block"])
    load(context, tmp_path).run({"x": X})
    dumped = [json.loads(path.read_text())["path"] for path in tmp_path.rglob("node.json")]
    assert sorted(dumped) == sorted(names[:-1])


def test_any_text_serves_as_a_name(cpu, tmp_path):
    module = named(**{'a "b" \\ ü': nn.ReLU()})
    opsrunner.export(module, {"inf": X}, tmp_path, {"inf": {0: "größe"}})
    assert nodes(tmp_path)[0]["name"] == 'a "b" \\ ü'
    assert torch.equal(load(cpu, tmp_path).run({"inf": X[:1]})["output"], X[:1].relu())


@dataclasses.dataclass
class Fields:
    low: torch.Tensor
    count: int


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x, ["output"]),
        (lambda x: (x, None, [x, x]), ["output_0", "output_2_0", "output_2_1"]),
        (lambda x: {"x": x, "all": (x,), "cache": object()}, ["x", "all_0"]),
        (lambda x: collections.namedtuple("Pair", "a b")(x, x), ["a", "b"]),
        (lambda x: Fields(x, 3), ["low"]),
    ],
)
def test_outputs_take_their_keys(function, names, cpu, tmp_path):
    opsrunner.export(Function(function), {"x": X}, tmp_path)
    found = load(cpu, tmp_path).run({"x": X})
    assert list(found) == names
    assert all(torch.equal(x, X) for x in found.values())


def test_other_arguments_are_fixed_and_one_example_may_serve_several_inputs(cpu, tmp_path):
    module = randomised(nn.MultiheadAttention(4, 2))
    example = dict.fromkeys(["value", "key", "query"], X[:, None])
    dynamic = {"query": {0: "tokens"}, "key": {0: "slots"}, "value": {-3: "slots"}}
    opsrunner.export(module, {**example, "average_attn_weights": False}, tmp_path, dynamic)
    inputs = {name: torch.randn(3 if name == "query" else 5, 1, 4) for name in example}
    found = list(load(cpu, tmp_path).run(inputs).values())
    torch.testing.assert_close(found, list(module(**inputs, average_attn_weights=False)))


def test_an_lstm_is_unrolled(cpu, tmp_path):
    module = nn.LSTM(4, 3, batch_first=True, bidirectional=True)
    opsrunner.export(module, {"input": X[None]}, tmp_path, {"input": BATCH})
    x = torch.randn(3, 2, 4)
    sequence, states = module(x)
    found = list(load(cpu, tmp_path).run({"input": x}).values())
    torch.testing.assert_close(found, [sequence, *states])


def test_a_training_module_exports_as_in_eval_mode_and_nothing_is_changed(cpu, tmp_path):
    module = nn.Sequential(nn.ReLU(inplace=True), small()).train()
    module[1].block2.eval()
    state, x = {k: v.clone() for k, v in module.state_dict().items()}, X.clone()
    opsrunner.export(module, {"x": x}, tmp_path, {"x": BATCH})
    assert [part for part in module.modules() if not part.training] == [module[1].block2]
    torch.testing.assert_close((dict(module.state_dict()), x), (state, X), rtol=0, atol=0)
    torch.testing.assert_close(load(cpu, tmp_path).run({"x": X})["output"], module.eval()(x))


def test_a_module_on_a_gpu_stays_there(gpu, tmp_path):
    module, x = small().to(gpu.device), X.to(gpu.device)
    opsrunner.export(module, {"x": x}, tmp_path, {"x": BATCH})
    assert error(load(gpu, tmp_path).run({"x": x})["output"], module(x).detach()) < 1e-4


def test_all_ops_without_a_translation_are_listed_with_their_modules(tmp_path):
    module = named(
        first=Function(torch.special.airy_ai),
        fine=nn.Linear(4, 4),
        inner=named(
            again=Function(torch.special.airy_ai), wide=Function(lambda x: (x.double() * 2).float())
        ),
        noise=Function(lambda x: x + torch.rand(4)),
        picked=Function(lambda x: x.unique(dim=0)),
    )
    with pytest.raises(opsrunner.Error) as caught:
        opsrunner.export(module, {"x": X}, tmp_path / "out", {"x": BATCH})
    assert caught.value.code == "unsupported"
    for line in (
        "aten.special_airy_ai.default, in first, inner.again",
        "aten.mul.Tensor (the type torch.float64), in inner.wide",
        "aten.rand.default (random numbers, without the export's `seed`), in noise",
        "aten.unique_dim.default, in picked",
    ):
        assert f"\n  {line}" in str(caught.value)
    assert "fine" not in str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Function(lambda x: x if x.sum() > 0 else -x), "Function takes a branch or a size"),
        (Function(lambda x: x * x.max().item()), "a Python float from a tensor"),
        (Function(lambda x: x + X), "'batch' cannot be dynamic: .* axis 0 of 'x' at 2"),
        (Function(lambda x: None), "returns no tensor"),
        (Function(lambda x: {"a": (x,), "a_0": x}), "two .* would be named 'a_0'"),
        (Function(lambda x: nn.functional.dropout(x)), "dropout"),
        (Function(lambda x: x[None] if torch.compiler.is_exporting() else x), r"\[1, 2, 4\], but"),
    ],
)
def test_a_module_that_no_graph_can_express_is_refused(module, message, tmp_path):
    with pytest.raises(opsrunner.Error, match=message):
        opsrunner.export(module, {"x": X}, tmp_path, {"x": BATCH})


@pytest.mark.parametrize(
    ("inputs", "dynamic", "message"),
    [
        ((X,), None, "must map names to tensors"),
        ({"x1": X, "x3": X}, None, r"\(x1, x3\) do not fit PairwiseDistance.forward\(x1, x2\)"),
        ({"x1": X, "x2": X.double()}, None, "'x2' is torch.float64"),
        ({"x1": X, "x2": numpy.ones(4)}, None, "'x2' must be a torch.Tensor, not ndarray"),
        ({"x1": X, "x2": [X]}, None, "'x2' must be a torch.Tensor, not list"),
        ({"x1": X, "x2": X}, {"x1": ["batch"]}, "must name axes"),
        ({"x1": X, "x2": X}, {"y": BATCH}, r"'y' is none of the tensors \(x1, x2\)"),
        ({"x1": X, "x2": X}, {"x1": {2: "n"}}, "has no axis 2"),
        ({"x1": X, "x2": X}, {"x1": {0: "2*n"}}, "is no name"),
        ({"x1": X, "x2": X}, {"x1": {0: "a", -2: "b"}}, "has two names"),
        ({"x1": X, "x2": X}, {"x1": {0: "n", 1: "n"}}, "'n' is 4 in 'x1', but 2"),
        ({"x1": X[:0], "x2": X}, {"x1": BATCH}, "'batch' is 0"),
    ],
)
def test_bad_arguments_are_named(inputs, dynamic, message, tmp_path):
    with pytest.raises(opsrunner.Error, match=message) as caught:
        opsrunner.export(nn.PairwiseDistance(), inputs, tmp_path, dynamic)
    assert caught.value.code == "argument"


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_write_leaves_the_earlier_export(failing, monkeypatch, tmp_path):
    (tmp_path / "graph.json").write_text("old graph")
    (tmp_path / "weights.safetensors").write_text("old weights")
    (tmp_path / "notes").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    calls, replace = iter(range(100)), os.replace

    def unreliable(source, target):
        if Path(source).is_relative_to(tmp_path) and next(calls) == failing:
            raise OSError("the disk is full")
        replace(source, target)

    monkeypatch.setattr(os, "replace", unreliable)
    with pytest.raises(opsrunner.Error, match="the disk is full") as caught:
        opsrunner.export(nn.ReLU(), {"x": X}, tmp_path)
    assert caught.value.code == "io"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    opsrunner.export(nn.ReLU(), {"x": X}, tmp_path)
    assert set(tmp_path.iterdir()) == set(before)
    assert [node["op"] for node in nodes(tmp_path)] == ["relu"]


def test_the_code_in_the_manual_runs(monkeypatch, tmp_path, capsys):
    page = (Path(__file__).resolve().parents[2] / "docs/guides/pytorch.md").read_text()
    monkeypatch.chdir(tmp_path)
    scope = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code, scope)
    assert scope["outputs"]["last_hidden_state"].shape == (4, 20, 64)
    assert "No module differs by more than 0.01." in capsys.readouterr().out
    (script,) = re.findall(r"(?s)```sh\n(.*?)```", page)
    command = 'opsrunner() { "$0" -m opsrunner "$@"; }\n'
    subprocess.run(
        ["bash", "-ec", command + script, sys.executable], check=True, env=absolute_path()
    )
    assert any(tmp_path.glob("dump/*/*/0/*encoder.layer.1.attention.self*"))


def test_the_code_in_the_readme_runs(monkeypatch, tmp_path):
    page = (Path(__file__).resolve().parents[2] / "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    exec(code, {})
    assert sum(node["op"] == "conv2d" for node in nodes(tmp_path / "resnet")) == 20


def absolute_path():
    return {**os.environ, "PYTHONPATH": str(Path(opsrunner.__file__).parents[1])}
