"""Graphs and checks that several test files use."""

import contextlib

import opsrunner
import pytest


def one_op(context, op, dtype, rank, *operands, **params):
    """A runner of y = op(x, *operands), for an x of any sizes."""
    graph = opsrunner.Graph()
    x = graph.input("x", dtype, [f"d{axis}" for axis in range(rank)])
    graph.output("y", graph.add(op, [x, *operands], **params))
    return opsrunner.OpsRunner(context, graph)


def mlp_graph(up, down):
    """y = linear(relu(linear(x, up)), down), which needs a workspace."""
    graph = opsrunner.Graph("mlp")
    x = graph.input("x", up.dtype, ["tokens", up.shape[1]])
    hidden = graph.add("relu", [graph.add("linear", [x, graph.constant("up", up)], "up_proj")])
    graph.output("y", graph.add("linear", [hidden, graph.constant("down", down)], "down_proj"))
    return graph


def accumulator(context):
    """A runner that adds x to the state `total`, and gives twice the sum as y."""
    graph = opsrunner.Graph()
    x = graph.input("x", "f32", ["n"])
    total = graph.state("total", "f32", ["n"])
    total = graph.add("copy_", [total, graph.add("add", [total, x])])
    graph.output("y", graph.add("mul", [total, 2]))
    return opsrunner.OpsRunner(context, graph)


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(opsrunner.Error) as caught:
        yield
    assert caught.value.code == code, str(caught.value)
    for word in words:
        assert word in str(caught.value)
