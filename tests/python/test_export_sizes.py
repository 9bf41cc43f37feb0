"""An export is right at other sizes than its example's, or it refuses them."""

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
