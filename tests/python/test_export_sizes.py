"""An export is right at other sizes than its example's, or it refuses them."""

import itertools
import json
import math
import re

import opsrunner
import pytest
import torch
from exporting import BATCH, TEXT, Function, load

X = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))


def exported(context, folder, function, example, dynamic=TEXT):
    opsrunner.export(Function(function), {"x": example}, folder, {"x": dynamic})
    runner = load(context, folder)
    return lambda x: runner.run({"x": x})["output"]


@pytest.mark.parametrize(
    ("function", "good", "bad", "rule"),
    [
        (lambda x: x + 1 if x.shape[1] > 3 else x, 9, 3, "tokens > 3"),
        (lambda x: x + 1 if x.shape[1] % 2 else x, 8, 7, r"tokens-.*== 0"),
        (lambda x: x + 1 if x.shape[1] == 6 else x, 5, 6, "tokens != 6"),
        (lambda x: x + torch.arange(8)[: x.shape[1]], 8, 9, "tokens <= 8"),
        (lambda x: x[:, -8:] * 2, 7, 9, "tokens < 8"),
        # PyTorch asks the same first, for its strides.
        (lambda x: x[:, 1:] * 2 + (1 if x.shape[1] - 1 == 1 else 0), 3, 2, "tokens-1 != 1"),
    ],
)
def test_a_size_that_takes_another_branch_is_refused(function, good, bad, rule, cpu, tmp_path):
    run = exported(cpu, tmp_path, function, X)
    x = torch.randn(3, good)
    assert torch.equal(run(x), function(x))
    with pytest.raises(opsrunner.Error, match=f"the export requires .*{rule}.*tokens={bad}"):
        run(torch.randn(3, bad))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] == 1 else x,
        lambda x: x / x[:2].shape[0],
        lambda x: x.squeeze().softmax(0),
    ],
)
def test_a_special_case_for_one_is_refused(function, cpu, tmp_path):
    with pytest.warns(UserWarning, match="something else where batch == 1"):
        run = exported(cpu, tmp_path, function, X[:1])
    torch.testing.assert_close(run(X[:, :3]), function(X[:, :3]))
    with pytest.raises(opsrunner.Error, match="requires batch != 1"):
        run(X[:1])


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_special_case_for_one_that_changes_nothing_is_allowed(cpu, tmp_path):
    run = exported(cpu, tmp_path, lambda x: x.cumsum(1) if x.shape[1] > 1 else x, X[:1, :1])
    for x in (X, X[:1, :1], X[:, :1]):
        torch.testing.assert_close(run(x), x.cumsum(1))


@pytest.mark.filterwarnings("ignore:.*computes something else")
@pytest.mark.parametrize(
    ("function", "served"),
    [
        (lambda x: x.squeeze(0).cumsum(0), lambda b, t: b != 1),
        (lambda x: x.sum(1).squeeze(), lambda b, t: b != 1),
        (lambda x: 0 if x.numel() == 0 else x.mean(), lambda b, t: b * t > 0),
        (lambda x: x.mean(1) if x.shape[1] else x.sum(1), lambda b, t: t > 0),
        (lambda x: x.sum() / max(x.shape[0], 1), lambda b, t: b > 0),
        (lambda x: x.relu() if x.numel() == 1 else x, lambda b, t: b * t > 1),
        (lambda x: x + 1 if x.shape[0] == 1 and x.shape[1] > 6 else x, lambda b, t: b > 1),
        (lambda x: x[:, 1:].squeeze(1).cumsum(-1), lambda b, t: t > 2),
        (lambda x: x[:, ::3].squeeze(1).softmax(-1), lambda b, t: t > 3),
        (lambda x: x[:, 2:][:, -2:] * 2, lambda b, t: b > 0 and t > 4),
        (lambda x: x.sum() * min(sum(x.shape), 4), lambda b, t: b > 1 and t > 1),
        (lambda x: torch.cat([x.sum(0), x.sum(1)])[2:].squeeze(), lambda b, t: b > 1 and t > 1),
        (lambda x: x.chunk(2, 1)[-1], lambda b, t: t > 1),
        (lambda x: x.mean(1) if x.shape[1] > 1 else x.sum(1), lambda b, t: t > 0),
        (lambda x: x.cumsum(0).sum(1), lambda b, t: True),
    ],
)
def test_each_small_size_is_served_rightly_or_refused(function, served, cpu, tmp_path):
    run = exported(cpu, tmp_path, function, torch.zeros(2, 5))
    for shape in itertools.product(range(4), range(9)):
        x = torch.randn(shape, generator=torch.Generator().manual_seed(4))
        try:
            found = run(x)
        except opsrunner.Error as error:
            assert not served(*shape), error
            sizes = "batch={}, tokens={}".format(*shape)
            assert re.fullmatch(f"the export requires [^:]*, but the sizes are {sizes}", str(error))
        else:
            torch.testing.assert_close(found, function(x), equal_nan=True, msg=f"at {shape}")


def test_the_whole_of_a_large_buffer_is_served(cpu, tmp_path):
    """PyTorch guards against it for the slice's strides, and a run there is too large to try."""
    mask, weight = torch.ones(4096, 4096, dtype=torch.bool).triu(), torch.randn(4096, 8)

    def function(x):
        tokens = x.shape[1]
        return torch.where(mask[:tokens, :tokens], x[:, None], 0).softmax(2) @ weight[:tokens]

    opsrunner.export(Function(function), {"x": X.repeat(4, 1)}, tmp_path, {"x": {1: "tokens"}})
    assert load(cpu, tmp_path).setup_for({"tokens": 4096}).outputs[0].shape == (8, 4096, 8)


def test_a_stored_requirement_gives_its_condition_and_the_sizes_alone(cpu, tmp_path):
    """The first release wrote requirements in this form."""
    breach = {"size": ["max(0,n-8)"], "dtype": "bool"}
    call = {"op": "call", "params": {"graph": "requirement"}, "inputs": ["breach"], "outputs": []}
    graph = {
        "format": 1,
        "inputs": [{"name": "x", "dtype": "f32", "shape": ["n"]}],
        "nodes": [
            {"name": "breach", "op": "full", "params": breach, "inputs": []},
            {"name": "the export requires n <= 8", **call},
        ],
        "outputs": ["x"],
        "graphs": {"requirement": {"inputs": [{"name": "breach", "dtype": "bool", "shape": [0]}]}},
    }
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    runner = opsrunner.OpsRunner(cpu, opsrunner.load_graph(cpu, tmp_path / "graph.json"))
    with pytest.raises(opsrunner.Error) as caught:
        runner.setup_for({"n": 9})
    assert str(caught.value) == "the export requires n <= 8, but the sizes are n=9"


def same_padding(x):
    """As TensorFlow pads, through layers of several strides."""
    x = x[:, None]
    for size, stride in [(3, 2), (5, 1), (3, 2), (1, 2), (5, 2), (3, 3), (3, 2), (5, 2)]:
        length = x.shape[2]
        pad = max((math.ceil(length / stride) - 1) * stride + size - length, 0)
        x = torch.nn.functional.pad(x, (pad // 2, pad - pad // 2))
        x = torch.conv1d(x, torch.linspace(-1, 2, size)[None, None], stride=stride)
    return x


def test_same_padding_takes_any_length(cpu, tmp_path):
    run = exported(cpu, tmp_path, same_padding, torch.randn(2, 500))
    for length in (1, 2, 7, 192, 193, 1001):
        x = torch.randn(3, length)
        torch.testing.assert_close(run(x), same_padding(x), rtol=1e-4, atol=1e-3)


def test_a_size_that_grows_without_end_is_refused(tmp_path):
    def grow(x):
        return torch.nn.functional.pad(x, (x.shape[1] % 7, x.shape[1] // 3 % 5))

    module = torch.nn.Sequential(*(Function(grow) for _ in range(30)))
    with pytest.raises(opsrunner.Error, match=r"too long to trace.*\n  in \d \(Function\), at "):
        opsrunner.export(module, {"x": X}, tmp_path, {"x": TEXT})


def test_sizes_that_the_module_ties_together_must_agree(cpu, tmp_path):
    module = Function(lambda a, b: torch.cat([a, a]) + b)
    opsrunner.export(
        module, {"a": X, "b": X.repeat(2, 1)}, tmp_path, {"a": {0: "n"}, "b": {0: "m"}}
    )
    runner = load(cpu, tmp_path)
    assert torch.equal(runner.run({"a": X[:1], "b": X})["output"], X[:1] + X)
    with pytest.raises(opsrunner.Error, match="the export requires"):
        runner.run({"a": X, "b": X[:1]})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.nn.MaxPool1d(3, 2, 1)(x),
        lambda x: torch.max_pool1d(input=x[:, None], kernel_size=2),
        lambda x: torch.nn.functional.max_pool1d(x[:, None], x.shape[1]),
    ],
)
def test_max_pool1d_takes_any_length(function, cpu, tmp_path):
    run = exported(cpu, tmp_path, function, X)
    for x in (torch.randn(3, 7), torch.randn(1, 12)):
        assert torch.equal(run(x), function(x))


def test_a_number_wraps_in_a_comparison_as_in_pytorch(cpu, tmp_path):
    def function(x):
        return torch.cat([x < 256, x == -1, x > 300])

    x = torch.tensor([[0, 100, 255]] * 2, dtype=torch.uint8)
    assert torch.equal(exported(cpu, tmp_path, function, x)(x), function(x))


def test_an_index_out_of_range_is_a_fault_though_the_flat_one_is_not(cpu, tmp_path):
    run = exported(cpu, tmp_path, lambda n: X[n[:, 0], n[:, 1]], torch.tensor([[0, 1]]), BATCH)
    assert run(torch.tensor([[-1, -4]])) == X[1, 0]
    with pytest.raises(opsrunner.Error) as caught:
        run(torch.tensor([[0, 4]]))
    assert caught.value.code == "data"
