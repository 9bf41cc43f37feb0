"""The backend gives PyTorch's values where AOTAutograd's own trace would not."""

import numpy as np
import pytest
import torch
from test_compile import assert_same, autocast_depth, compiled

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


def test_pytorch_runs_as_strided_on_a_written_input_at_any_offset(device):
    def function(x):
        return x.mul_(2).as_strided((2,), (4,), 5) + 1

    ours = compiled(function)
    with pytest.warns(UserWarning, match="cannot trace as_strided on an input"):
        assert_same(
            lambda x: ours(x.clone()),
            lambda x: function(x.clone()),
            torch.ones(3, 4, device=device),
        )
    assert_same_on_slice(ours, function, np.s_[1:], device)


@pytest.mark.parametrize("offset", [None, 1])
@pytest.mark.parametrize("where", SLICES, ids=str)
def test_as_strided_on_an_input_that_is_only_read_is_traced(where, offset, device):
    def function(x):
        return x[1:].as_strided((2,), (3,), offset) + x.sum()

    assert_same_on_slice(compiled(function), function, where, device)


def under_autocast(y):
    with torch.autocast(y.device.type):
        return y.fill_(3)


def under_vmap(y):
    return torch.vmap(lambda row: row + y[0].add_(1).sum())(y[0] * 2)


#: Each takes an expansion to 2 by 4 by 3.
WRITES = {
    "whole": lambda y: y.fill_(3),
    "through a view": lambda y: y[0].add_(1),
    "out": lambda y: torch.sin(y[1] + 1, out=y[0]),
    "in a list": lambda y: torch._foreach_zero_([y]),
    "under autocast": under_autocast,
    "under vmap": under_vmap,
}


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_pytorch_runs_a_write_to_an_expansion(name, is_input, device):
    def function(x):
        y = x if is_input else (x[0] * 2).expand(2, 4, 3)
        WRITES[name](y)
        return y + 1

    ours, theirs = (torch.ones(4, 3, device=device).expand(2, 4, 3) for _ in range(2))
    with pytest.warns(UserWarning, match="a write to an expanded tensor, so PyTorch runs"):
        torch.testing.assert_close((compiled(function)(ours), ours), (function(theirs), theirs))
    assert autocast_depth() == 0


def test_pytorch_runs_a_write_to_an_expansion_in_a_branch(device):
    def fill(x):
        y = x * 2
        y.expand(2, 4, 3).fill_(3)
        return y

    def function(x):
        return torch.cond(x.sum() > 0, fill, lambda x: x * 2, (x,))

    x = torch.ones(4, 3, device=device)
    with pytest.warns(UserWarning, match="a write to an expanded tensor"):
        torch.testing.assert_close(compiled(function)(x), fill(x))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_pytorch_runs_a_write_to_an_expansion_whose_size_depends_on_data(device):
    def function(x):
        y = x[0] * 2
        y.expand(len(x[x[:, 0] > 0]), -1).fill_(3)
        return y

    with pytest.warns(UserWarning, match="a write to an expanded tensor"):
        assert_same(compiled(function), function, torch.ones(4, 3, device=device))


def test_a_write_to_the_dense_one_of_two_broadcast_tensors_is_ours(device):
    def function(x):
        dense, wide = torch.broadcast_tensors(x * 2, x[0])
        return dense.mul_(wide)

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
