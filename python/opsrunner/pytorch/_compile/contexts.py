"""The contexts in which weights are folded.

Runners that share a context compile each kernel once. But a context also shares what it has made of
a constant, and knows that by its address alone, although the contents there may have changed.
"""

import itertools
import threading

from ..._context import Context

#: For each device, its latest context and the memory of the weights that were folded in it.
_latest: dict[str, tuple[Context, list[tuple[int, int]]]] = {}
_lock = threading.Lock()


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Disjoint ranges, each with its start and its end."""
    ranges: list[tuple[int, int]] = []
    for start, size in sorted(spans):
        if ranges and start < ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(ranges[-1][1], start + size)
        else:
            ranges.append((start, start + size))
    return ranges


def folding_context(device: str, spans: list[tuple[int, int]]) -> Context:
    """One that has had no constant in these spans, each of which is an address and a size."""
    ranges = _merged(spans)
    with _lock:
        context, used = _latest.get(device, (None, []))
        used = sorted(used + ranges)
        if context is None or any(a[1] > b[0] for a, b in itertools.pairwise(used)):
            context, used = Context(device), ranges
        _latest[device] = context, used
        return context
