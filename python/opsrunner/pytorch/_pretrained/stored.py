"""Tensors that stand for a checkpoint's, and follow how transformers rearranges them."""

import bisect
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ... import _core
from ..._error import Error
from .._errors import Unsupported
from .._nodes.values import DTYPES

aten = torch.ops.aten
_DTYPES = {name: dtype for dtype, name in DTYPES.items()}
#: These keep the elements in their order.
_IN_ORDER = (
    *(aten.alias, aten.detach, aten.clone, aten._to_copy),
    *(aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze),
)
_MOST_PIECES = 1 << 16


class Piece(NamedTuple):
    """A view, on the meta device, of one of the checkpoint's tensors."""

    name: str
    view: torch.Tensor
    whole: torch.Size

    def as_json(self) -> str | dict[str, Any]:
        view = self.view
        if view.shape == self.whole and view.is_contiguous():
            return self.name
        layout = {"shape": view.shape, "strides": view.stride(), "offset": view.storage_offset()}
        return {"tensor": self.name, **layout}


def _cut(pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """Equal runs of the elements. Each ends with a piece, or with one of a piece's rows."""
    if count > _MOST_PIECES:
        raise Unsupported("a join of too many parts")
    ends = list(itertools.accumulate(piece.view.numel() for piece in pieces))
    size, runs = ends[-1] // count, []
    for start in range(0, ends[-1], size):
        run = []
        for i in range(bisect.bisect(ends, start), bisect.bisect_left(ends, start + size) + 1):
            view = pieces[i].view
            first, row = ends[i] - view.numel(), math.prod(view.shape[1:])
            low, high = max(start - first, 0), min(start + size, ends[i]) - first
            if low % row or high % row:
                raise Unsupported("a cut within a row")
            run.append(pieces[i]._replace(view=view[low // row : high // row]))
        runs.append(run)
    return runs


class Stored(torch.Tensor):
    """It holds no data. Its elements are those of `pieces`, one piece after another."""

    pieces: list[Piece]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def of(pieces: Sequence[Piece], shape: Sequence[int], dtype: torch.dtype) -> "Stored":
        made: Stored = torch.Tensor._make_wrapper_subclass(Stored, shape, dtype=dtype)
        made.pieces = list(pieces)
        if len(pieces) == 1 and pieces[0].view.is_contiguous():
            made.pieces = [pieces[0]._replace(view=pieces[0].view.view(shape))]
        return made

    @staticmethod
    def named(name: str, shape: Sequence[int], dtype: torch.dtype) -> "Stored":
        view = torch.empty(shape, device="meta")
        return Stored.of([Piece(name, view, view.shape)], shape, dtype)

    def __repr__(self) -> str:
        return f"Stored({self.pieces[0].name}, {list(self.shape)})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind, first, kwargs = op.overloadpacket, args[0], kwargs or {}
        if kind is aten.equal:  # Two tensors of a checkpoint then stay two, which is always right.
            return first is args[1]
        if kind is aten.constant_pad_nd and not any(args[1]):  # Of the bias of a tied head.
            return Stored.of(first.pieces, first.shape, first.dtype)
        if kind in (aten.cat, aten.stack):
            return _joined(op, *args, **kwargs)
        if kind not in _IN_ORDER and not op.is_view:
            raise Unsupported(str(op))
        if kind is aten.transpose and [own.view.shape for own in first.pieces] == [first.shape]:
            view = op(first.pieces[0].view, *args[1:])
            return Stored.of([first.pieces[0]._replace(view=view)], view.shape, first.dtype)
        like = torch.empty(first.shape, dtype=first.dtype, device="meta")
        if kind in _IN_ORDER:
            result = op(like, *args[1:], **{k: v for k, v in kwargs.items() if k != "device"})
            return Stored.of(first.pieces, result.shape, result.dtype)
        return first._viewed(op(like, *args[1:], **kwargs))

    def _viewed(self, views: Any) -> Any:
        """`views` are of a contiguous tensor of this shape."""
        if not isinstance(views, torch.Tensor):
            return [self._viewed(own) for own in views]
        if views.is_contiguous() and views.numel() == self.numel():
            return Stored.of(self.pieces, views.shape, self.dtype)
        layout, offset = (views.shape, views.stride()), views.storage_offset()
        runs = [self.pieces]
        if len(self.pieces) > 1 and (len(views), views.stride(0)) == (len(self), self.stride(0)):
            runs, layout = _cut(self.pieces, len(self)), (views.shape[1:], views.stride()[1:])
        if any(len(run) > 1 or not run[0].view.is_contiguous() for run in runs):
            raise Unsupported("a view across several tensors, or of a copy")
        pieces = [
            own._replace(view=own.view.as_strided(*layout, own.view.storage_offset() + offset))
            for (own,) in runs
        ]
        return Stored.of(pieces, views.shape, self.dtype)


def _joined(op: Any, parts: Sequence[Stored], dim: int = 0) -> Stored:
    result = op([torch.empty(part.shape, device="meta") for part in parts], dim)
    runs = [_cut(part.pieces, math.prod(result.shape[:dim])) for part in parts]
    pieces = [piece for row in zip(*runs, strict=True) for run in row for piece in run]
    return Stored.of(pieces, result.shape, parts[0].dtype)


def read_checkpoint(folder: Path) -> dict[str, Stored] | None:
    """From the files' headers. None if the folder has no weights at all."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if not single.exists() and not index.exists():
        for other in ("pytorch_model*.bin", "*.safetensors", "*.gguf"):
            for file in folder.glob(other):
                reason = f"there is no {single.name} or {index.name}, and {file.name} is not read"
                raise Error("io", f"{folder}: {reason}; save the model again with transformers")
        return None
    tensors: dict[str, Any] = {}
    for name, dtype, shape, is_transposed in _core.checkpoint_tensors(folder):
        tensor = Stored.named(name, shape, _DTYPES[dtype])
        tensors[name] = tensor.mT if is_transposed else tensor
    return tensors
