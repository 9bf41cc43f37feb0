"""Inverses, determinants and factors of small matrices, such as those of cameras and poses.

Each step of an elimination is a few nodes, so the size must be fixed and small. As in PyTorch's
`_ex` functions, a singular matrix gives infinities or NaN, and a number that tells of it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from .table import decomposes

_LARGEST = 16


def _if_small(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def limited(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        sizes = x.shape[-2:]
        fits = x.dtype == torch.float32 and all(isinstance(n, int) and n <= _LARGEST for n in sizes)
        return function(x, *args, **kwargs) if fits else NotImplemented

    return limited


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def _first(flags: Tensor) -> Tensor:
    """The place of the first true one, counted from 1, and 0 if there is none."""
    return (((flags.cumsum(-1) == 0).sum(-1) + 1) * flags.any(-1)).int()


def _swapped(x: Tensor, row: int, other: Tensor) -> Tensor:
    """With two rows exchanged. `other` has one number for each matrix."""
    rows = torch.arange(x.shape[-2])
    order = torch.where(rows == row, other, torch.where(rows == other, row, rows))
    return x.gather(-2, order[..., None].expand_as(x))


@decomposes("linalg_lu_factor_ex")
@_if_small
def _factored(x: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    """Gaussian elimination with partial pivoting: L and U in one matrix, and the exchanges."""
    if not pivot:
        return NotImplemented
    rows, columns = torch.arange(x.shape[-2])[:, None], torch.arange(x.shape[-1])
    pivots = [x.new_zeros(*x.shape[:-2], 0, dtype=torch.int64)]
    for k in range(min(x.shape[-2:])):
        pivots.append(x[..., k:, k].abs().argmax(-1, keepdim=True) + k)
        x = _swapped(x, k, pivots[-1])
        head = x[..., k : k + 1, k : k + 1]
        ratios = x[..., k : k + 1] / head.masked_fill(head == 0, 1)
        reduced = torch.where(columns == k, ratios, x - ratios * x[..., k : k + 1, :])
        x = torch.where((rows > k) & (columns >= k), reduced, x)
    return x, torch.cat(pivots, -1).int() + 1, _first(_diagonal(x) == 0)


@decomposes("linalg_solve_triangular")
@_if_small
def _substituted(
    x: Tensor, sides: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return _substituted(x.mT, sides.mT, not upper, True, unitriangular).mT
    size, rows = x.shape[-1], torch.arange(x.shape[-1])[:, None]
    sides = sides.expand(*torch.broadcast_shapes(x.shape[:-2], sides.shape[:-2]), -1, -1).clone()
    for k in reversed(range(size)) if upper else range(size):
        solved = sides[..., k : k + 1, :] / (1 if unitriangular else x[..., k : k + 1, k : k + 1])
        rest = torch.where(
            rows < k if upper else rows > k, sides - x[..., k : k + 1] * solved, sides
        )
        sides = torch.where(rows == k, solved, rest)
    return sides


def _permutation(factors: Tensor, pivots: Tensor) -> Tensor:
    """P of P A = L U."""
    size = factors.shape[-2]
    matrix = torch.eye(size).expand(*factors.shape[:-1], size)
    for k in range(pivots.shape[-1]):
        matrix = _swapped(matrix, k, pivots[..., k : k + 1].long() - 1)
    return matrix.clone()


@decomposes("linalg_lu_solve")
@_if_small
def _lu_solve(
    factors: Tensor, pivots: Tensor, sides: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return _lu_solve(factors, pivots, sides.mT, True, not adjoint).mT
    order = _permutation(factors, pivots)
    if adjoint:
        half = _substituted(factors.mT, sides, False)
        return order.mT @ _substituted(factors.mT, half, True, unitriangular=True)
    return _substituted(
        factors, _substituted(factors, order @ sides, False, unitriangular=True), True
    )


@decomposes("lu_unpack")
@_if_small
def _lu_unpack(factors: Tensor, pivots: Tensor, data: bool = True, order: bool = True) -> Any:
    size, none = min(factors.shape[-2:]), factors.new_zeros(0)
    lower = factors[..., :size].tril(-1) + torch.eye(factors.shape[-2], size)
    parts = (lower, factors[..., :size, :].triu()) if data else (none, none)
    return _permutation(factors, pivots).mT if order else none, *parts


@decomposes("linalg_lu")
@_if_small
def _lu(x: Tensor, pivot: bool = True) -> Any:
    return _lu_unpack(*_factored(x)[:2]) if pivot else NotImplemented


@decomposes("_linalg_solve_ex")
@_if_small
def _solve(x: Tensor, sides: Tensor, left: bool = True, check_errors: bool = False) -> Any:
    factors, pivots, info = _factored(x)
    are_vectors = sides.dim() == 1 or (sides.dim() == x.dim() - 1 and sides.shape == x.shape[:-1])
    solution = _lu_solve(factors, pivots, sides[..., None] if are_vectors else sides, left)
    return solution[..., 0] if are_vectors else solution, factors, pivots, info


@decomposes("linalg_inv_ex")
@_if_small
def _inverse(x: Tensor, check_errors: bool = False) -> Any:
    factors, pivots, info = _factored(x)
    return _lu_solve(factors, pivots, torch.eye(x.shape[-1])), info


@decomposes("_linalg_check_errors")
def _check_errors(info: Tensor, api_name: str, is_matrix: bool) -> None:
    torch._assert_async((info == 0).all(), f"{api_name}: the matrix is singular, or not definite")


def _signed_diagonal(factors: Tensor, pivots: Tensor) -> Tensor:
    stays = pivots == torch.arange(1, pivots.shape[-1] + 1)
    return torch.where(stays, _diagonal(factors), -_diagonal(factors))


@decomposes("_linalg_det")
@_if_small
def _determinant(x: Tensor) -> Any:
    factors, pivots, _ = _factored(x)
    return _signed_diagonal(factors, pivots).prod(-1), factors, pivots


@decomposes("_linalg_slogdet")
@_if_small
def _log_determinant(x: Tensor) -> Any:
    factors, pivots, _ = _factored(x)
    terms = _signed_diagonal(factors, pivots)
    return terms.sign().prod(-1), terms.abs().log().sum(-1), factors, pivots


@decomposes("linalg_cholesky_ex")
@_if_small
def _cholesky(x: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    x, columns = x.mT if upper else x, torch.arange(x.shape[-1])
    for k in range(x.shape[-1]):
        column = x[..., k : k + 1] / x[..., k : k + 1, k : k + 1].sqrt()
        x = torch.where(columns == k, column, torch.where(columns > k, x - column * column.mT, x))
    return x.tril().mT if upper else x.tril(), _first(~(_diagonal(x) > 0))


@decomposes("cholesky")
@_if_small
def _checked_cholesky(x: Tensor, upper: bool = False) -> Tensor:
    factor, info = _cholesky(x, upper)
    _check_errors(info, "cholesky", True)
    return factor


@_if_small
def _with_cholesky(factor: Tensor, sides: Tensor, upper: bool) -> Tensor:
    lower = factor.mT if upper else factor
    return _substituted(lower.mT, _substituted(lower, sides, False), True)


decomposes("cholesky_solve")(lambda sides, x, upper=False: _with_cholesky(x, sides, upper))
decomposes("cholesky_inverse")(
    lambda x, upper=False: _with_cholesky(x, torch.eye(x.shape[-1]), upper)
)
