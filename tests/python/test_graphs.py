"""Building, saving and loading graphs."""

import json
from pathlib import Path

import numpy as np
import opsrunner
import pytest
import safetensors.torch
import torch
from small_graphs import mlp_graph, refused

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


def test_sizes_are_integers_names_or_expressions(cpu):
    graph = opsrunner.Graph("sizes")
    x = graph.input("x", "float32", ["batch", "tokens", np.int64(6)])
    rows = graph.add("reshape", [x], "rows", shape=["batch*tokens", -1])
    left, right = graph.add("split", [rows], outputs=["left", "right"], sizes=(2, 4), dim=1)
    graph.output("left", left)
    graph.output("count", graph.add("arange", end=x.shape[1], dtype=np.int32))
    assert (rows.name, rows.dtype, rows.shape) == ("rows", "f32", ("batch*tokens", 6))
    assert (right.name, right.shape) == ("right", ("batch*tokens", 4))
    assert graph.inputs == [("x", "f32", ("batch", "tokens", 6))]
    assert graph.outputs == [("left", "f32", ("batch*tokens", 2)), ("count", "i32", ("tokens",))]

    values = np.arange(36, dtype="f").reshape(2, 3, 6)
    results = opsrunner.OpsRunner(cpu, graph).run([values])
    assert np.array_equal(results["left"], values.reshape(6, 6)[:, :2])
    assert results["count"].tolist() == [0, 1, 2]


def test_operands_may_be_numbers_or_left_out(cpu):
    graph = opsrunner.Graph()
    x = graph.input("x", torch.int32, [3])
    graph.output("capped", graph.add("clamp", [x, None, 2]))
    graph.output("halved", graph.add("mul", [x, np.float32(0.5)]))
    graph.output("top", graph.add("topk", [x], outputs=2, k=1, largest=False)[1])
    results = opsrunner.OpsRunner(cpu, graph).run([np.int32([3, 1, 2])])
    assert (results["capped"].dtype, results["capped"].tolist()) == (np.int32, [2, 1, 2])
    assert results["halved"].tolist() == [1.5, 0.5, 1]
    assert results["top"].tolist() == [1]


def test_every_op_takes_the_parameters_that_it_lists(cpu, tmp_path):
    ops = cpu.ops()
    assert ops["gelu"].params == {"approximate": "none"}
    assert ops["linear"].inputs == ["input", "weight", "bias?"]
    for op in ops.values():
        graph = opsrunner.Graph()
        x = graph.input("x", "f32", [1])
        graph.output("y", graph.add(op.name, [x] * len(op.inputs), **op.params))
        opsrunner.save_graph(tmp_path / "op.json", graph)
        # Reading checks each parameter's name and type against the op's definition.
        opsrunner.save_graph(tmp_path / "op.json", opsrunner.load_graph(cpu, tmp_path / "op.json"))
        saved = json.loads((tmp_path / "op.json").read_text())["nodes"][0].get("params", {})
        assert set(saved) >= {name for name, value in op.params.items() if value is not None}
        for name, value in saved.items():
            assert (tuple(value) if isinstance(value, list) else value) == op.params[name]


def test_calls_nest_and_name_their_nodes(cpu):
    eye = np.eye(2, dtype="f")
    layer = mlp_graph(2 * eye, 3 * eye)
    graph = opsrunner.Graph()
    value = graph.input("x", "f32", ["rows", 2])
    for index in range(2):
        (value,) = graph.call(layer, [value], f"layer.{index}")
    graph.output("y", value)
    runner = opsrunner.OpsRunner(cpu, graph)
    assert runner.run([np.float32([[1, -1]])])["y"].tolist() == [[36, 0]]
    assert runner.setup_for({"rows": 1}).kernels[-1].path == "layer.1/down_proj"


def test_a_graph_and_its_weights_come_back_from_files(cpu, tmp_path):
    torch.manual_seed(0)
    up, down, x = torch.randn(8, 4), torch.randn(8, 3).T, torch.randn(5, 4)
    path, weights = tmp_path / "mlp.json", tmp_path / "mlp.safetensors"
    graph = mlp_graph(up, down)
    opsrunner.save_graph(path, graph)
    opsrunner.save_safetensors(weights, graph.constants)
    assert torch.equal(safetensors.torch.load_file(weights)["down"], down)

    expected = (x @ up.T).relu() @ down.T
    for source in (
        str(weights),
        opsrunner.load_safetensors(cpu, weights),
        {"up": up, "down": down},
    ):
        runner = opsrunner.OpsRunner(cpu, opsrunner.load_graph(cpu, path, source))
        torch.testing.assert_close(runner.run({"x": x})["y"], expected)

    half = opsrunner.load_graph(cpu, path, weights=weights, dtype=torch.float16)
    assert half.inputs[0].dtype == "f16"
    assert torch.equal(torch.from_dlpack(half.constants["up"]), up.half())


def test_a_constant_outlives_the_name_that_held_it(cpu):
    runner = opsrunner.OpsRunner(cpu, mlp_graph(torch.full((64, 64), 2.0), torch.ones(1, 64)))
    litter = [torch.zeros(64, 64) for _ in range(8)]
    assert runner.run([litter[0][:1] + 1])["y"].item() == 2 * 64 * 64


def test_mistakes_are_named(cpu, tmp_path):
    def build(op, *operands, **params):
        graph = opsrunner.Graph()
        graph.output(
            "y", graph.add(op, [graph.input("x", "f32", [2]), *operands], "node", **params)
        )
        opsrunner.OpsRunner(cpu, graph)

    with refused("graph", "node", "gelu"):
        build("gelo")
    with refused("graph", "aproximate", "approximate"):
        build("gelu", aproximate="tanh")
    with refused("graph", "'dim'", "an integer"):
        build("softmax", dim=0.5)
    with refused("argument", "'shape'", "an integer or a string"):
        build("reshape", shape=[1.5])
    with refused("argument", "operand 1", "Graph.constant"):
        build("add", np.ones(2, "f"))
    with refused("argument", "the shape of 'x'"):
        opsrunner.Graph().input("x", "f32", "tokens")
    with refused("io", "missing.json"):
        opsrunner.load_graph(cpu, tmp_path / "missing.json")
    with refused("argument", "no weights"):
        opsrunner.load_graph(cpu, CONFIGS / "mlp.json")
    (tmp_path / "bad.json").write_bytes(b'{"format": 1, "\xff": 1}')
    with refused("format", "bad.json"):
        opsrunner.load_graph(cpu, tmp_path / "bad.json")


def test_an_integer_operand_is_not_rounded_to_a_float():
    graph = opsrunner.Graph()
    x = graph.input("x", "i64", [1])
    assert graph.add("add", [x, 2**63 - 1]).dtype == "i64"
    with refused("argument", "beyond 64 bits"):
        graph.add("add", [x, 2**63])


def test_a_name_stays_text_in_errors_and_reprs():
    name = "a\x1b[2J\u202e"
    graph = opsrunner.Graph(name)
    x = graph.input(name, "f32", [1])
    shown = [repr(graph), repr(x)]
    for mistake in (lambda: graph.input(name, "f32", [1]), lambda: graph.constant(name, None)):
        with pytest.raises(opsrunner.Error) as caught:
            mistake()
        shown.append(str(caught.value))
    assert all("a\\x1b[2J\\u202e" in text for text in shown), shown


def test_a_graph_lists_its_nodes_and_states_its_requirements(cpu):
    inner = opsrunner.Graph("inner")
    inner.output("y", inner.add("reshape", [inner.input("x", "f32", ["n"])], shape=["n//2", 2]))
    inner.require("n % 2 == 0", "elements come in pairs")
    graph = opsrunner.Graph()
    bounded = graph.add("clamp", [graph.input("x", "f32", ["n"]), None, 6.0], "bounded")
    graph.output("y", *graph.call(inner, [bounded], "pairs"))

    clamp, call = graph.nodes
    assert (clamp.name, clamp.op, clamp.callee) == ("bounded", "clamp", None)
    assert [clamp.inputs[0].name, *clamp.inputs[1:]] == ["x", None, 6.0]
    assert call.outputs[0].shape == ("(n//2)", 2)
    assert [(node.op, node.params) for node in call.callee.nodes] == [
        ("reshape", {"shape": ("(n//2)", 2)})
    ]
    with pytest.raises(
        opsrunner.Error, match="pairs: elements come in pairs, but the sizes are n=3"
    ):
        opsrunner.OpsRunner(cpu, graph).setup_for({"n": 3})
