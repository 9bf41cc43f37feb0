"""The backend gives PyTorch's values where AOTAutograd's own trace would not."""

import numpy as np
import pytest
import torch
from test_compile import assert_same, compiled

SLICES = [np.s_[1:], np.s_[:, :3], np.s_[1:, 1:], np.s_[::2, ::2]]


def assert_same_on_slice(ours, theirs, where, device):
    """What lies around the slice is compared too."""
    base = torch.randn(4, 4, device=device)
    copy = base.clone()
    torch.testing.assert_close(ours(base[where]), theirs(copy[where]))
    torch.testing.assert_close(base, copy)


@pytest.mark.parametrize("where", SLICES, ids=str)
@pytest.mark.parametrize(
    "write", [lambda x: x.mul_(2), lambda x: x.diagonal().mul_(2)], ids=["whole", "diagonal"]
)
def test_fill_diagonal_finds_a_written_slice(write, where, device):
    def function(x):
        write(x)
        return x.fill_diagonal_(5) + 1

    assert_same_on_slice(compiled(function), function, where, device)


def test_fill_diagonal_follows_the_offset_of_each_call(device):
    def function(x):
        return x.fill_diagonal_(5) + 1

    ours = compiled(function)
    for where in (np.s_[:3], np.s_[1:]):
        assert_same_on_slice(ours, function, where, device)


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (4, 3), (9, 3), (7, 1), (0, 2), (3, 3, 3)], ids=str)
def test_fill_diagonal_takes_any_shape(shape, wrap, device):
    def function(x):
        return (x * 2).fill_diagonal_(5, wrap=wrap)

    assert_same(compiled(function), function, torch.randn(shape, device=device))


@pytest.mark.parametrize("where", SLICES, ids=str)
def test_pytorch_runs_as_strided_on_an_input_that_is_a_slice(where, device):
    def function(x):
        return x.mul_(2).as_strided((2,), (sum(x.stride()),)) + 1

    with pytest.warns(UserWarning, match="cannot trace as_strided"):
        assert_same_on_slice(compiled(function), function, where, device)


@pytest.mark.parametrize(
    "write",
    [lambda y: y.fill_(3), lambda y: y[0].add_(1), lambda y: torch.sin(y[1] + 1, out=y[0])],
    ids=["whole", "through a view", "out"],
)
def test_pytorch_runs_a_write_to_an_expansion(write, device):
    def function(x):
        y = x * 2
        write(y.expand(2, 4, 3))
        return y

    with pytest.warns(UserWarning, match="cannot trace a write to an expanded tensor"):
        assert_same(compiled(function), function, torch.randn(4, 3, device=device))


@pytest.mark.parametrize(
    "scatter",
    [torch.diagonal_scatter, lambda y, row: y.select_scatter(row, 0, 1)],
    ids=["diagonal", "select"],
)
def test_pytorch_runs_a_scatter_into_an_expansion(scatter, device):
    def function(x):
        y = scatter(x[0].expand(3, 3), x[1])
        y.contiguous().add_(1)
        return y

    with pytest.warns(UserWarning, match="_scatter on an expanded tensor"):
        assert_same(compiled(function), function, torch.randn(2, 3, device=device))


def test_a_write_to_the_base_of_an_expansion_is_ours(device):
    def function(x):
        y = x * 2
        wide = y.expand(2, 4, 3)
        y.add_(1)
        return wide * 2

    assert_same(compiled(function), function, torch.randn(3, 4, device=device).T)


@pytest.mark.parametrize("where", SLICES, ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mul_(2).t_() + 1,
        lambda x: x.mul_(2)[1:].unsqueeze_(0) + 1,
        lambda x: x[1:].t_().mul_(2) + 1,
    ],
    ids=["t_", "unsqueeze_", "before the write"],
)
def test_pytorch_runs_an_in_place_view_of_a_written_input(function, where, device):
    with pytest.warns(UserWarning, match="cannot trace an in-place view op"):
        assert_same_on_slice(compiled(function), function, where, device)


@pytest.mark.parametrize("where", SLICES, ids=str)
def test_an_in_place_view_of_an_input_that_is_only_read_is_ours(where, device):
    def function(x):
        return (x[1:].t_().unsqueeze_(0) * 2).add_(1)

    assert_same_on_slice(compiled(function), function, where, device)
