"""Sampling at given places, and choosing among boxes."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from .._nodes.arithmetic import apply, wide
from .._nodes.values import Value, arange, full, node
from .._nodes.views import expand, reshape
from .indexing import all_true_places, index_select
from .reductions import sort
from .selections import Runs, greatest_or
from .table import Reader, Result, translates


@translates("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(
    x: Value,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    out: Result,
) -> Value:
    params = {
        "mode": ("bilinear", "nearest", "bicubic")[interpolation_mode],
        "padding_mode": ("zeros", "border", "reflection")[padding_mode],
    }
    return node("grid_sample", [x, grid], x.dtype, out.shape, align_corners=align_corners, **params)


@translates("torchvision::roi_align")
def _roi_align(
    x: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    out: Result,
) -> Value:
    params = {"spatial_scale": spatial_scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
    size = [pooled_height, pooled_width]
    return node("roi_align", [x, rois], x.dtype, out.shape, output_size=size, **params)


def _kept(lists: Value, iou_threshold: float, counts: Value | None = None) -> Value:
    return node("nms", [wide(lists), float(iou_threshold), counts], torch.bool, lists.shape[:2])


@translates("torchvision::nms")
def _nms(boxes: Value, scores: Value, iou_threshold: float, read: Reader) -> Value:
    order = sort(scores, descending=True)[1]
    kept = _kept(reshape(index_select(boxes, 0, order), (1, *boxes.shape)), iou_threshold)
    return index_select(order, 0, all_true_places(kept, read))


@torch.library.custom_op("opsrunner::batched_nms", mutates_args=())
def _batched_nms_op(
    boxes: torch.Tensor, scores: torch.Tensor, idxs: torch.Tensor, iou_threshold: float
) -> torch.Tensor:
    return sys.modules["torchvision.ops.boxes"]._batched_nms_vanilla(
        boxes, scores, idxs, iou_threshold
    )


@_batched_nms_op.register_fake
def _(boxes: torch.Tensor, *__: Any, **___: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@translates("opsrunner::batched_nms")
def _batched_nms(
    boxes: Value, scores: Value, idxs: Value, iou_threshold: float, read: Reader
) -> Value:
    """Each class is a list of its own, so no box is moved and none is rounded."""
    by_score = sort(scores, descending=True)[1]
    classes, by_class = sort(index_select(idxs, 0, by_score))
    runs = Runs(classes, read)
    (count,), (lists,), longest = (
        scores.shape,
        runs.starts.shape,
        read(greatest_or(runs.lengths, 0)),
    )
    places = apply("add", reshape(runs.starts, (lists, 1)), arange(longest))
    places = apply("minimum", places, reshape(arange(1, count - 1), []))
    ordered = index_select(boxes, 0, index_select(by_score, 0, by_class))
    kept = _kept(index_select(ordered, 0, places), iou_threshold, runs.lengths)
    within = apply("sub", arange(count), index_select(runs.starts, 0, runs.numbers))
    cells = apply("add", apply("mul", runs.numbers, reshape(arange(1, longest), [])), within)
    kept = index_select(reshape(kept, [lists * longest]), 0, cells)
    none = expand(full([], False, torch.bool), [count])
    kept = node("scatter", [none, by_class, kept], torch.bool, [count], dim=0)
    return index_select(by_score, 0, all_true_places(kept, read))


@contextmanager
def whole_suppressions() -> Iterator[None]:
    """For a trace. torchvision's `batched_nms` branches and loops on the number of boxes."""
    with ExitStack() as stack:
        for name in ("torchvision.ops", "torchvision.ops.boxes"):
            if name in sys.modules:
                stack.enter_context(patch.object(sys.modules[name], "batched_nms", _batched_nms_op))
        yield
