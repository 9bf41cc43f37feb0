"""A device and its settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._kinds import finished
from ._libraries import load_pip_libraries
from ._tensor import Array, Tensor, device_name, dtype_name, optional_dtype_name

PathLike: TypeAlias = str | os.PathLike[str]


class OpInfo(NamedTuple):
    """An op's operands ("bias?" may be left out), and its parameters with their defaults."""

    name: str
    inputs: list[str]
    params: dict[str, Any]
    summary: str


def _setting_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple | range):
        return ",".join(map(str, value))
    return str(value)


class Context:
    """A device, the settings, the known ops, and what runners share.

    `device` is "cpu", "cuda", "cuda:1", a torch.device, or "best": the first GPU, or else the CPU.
    The settings, such as `fuse=False`, are in docs/reference/settings.md. The environment wins.
    """

    def __init__(self, device: object = "best", **settings: object) -> None:
        texts = {name: _setting_text(item) for name, item in settings.items() if item is not None}
        self._core = _core.Context(str(device), texts)
        if self._core.gpu is not None:
            load_pip_libraries()

    @property
    def device(self) -> str:
        return device_name(self._core.gpu)

    @property
    def allocated_bytes(self) -> int:
        """The bytes of this context's tensors that are still alive, such as weights and caches."""
        return self._core.allocated_bytes

    def empty(self, dtype: object, shape: Sequence[int]) -> Tensor:
        return Tensor(self._core.empty(dtype_name(dtype), shape))

    def zeros(self, dtype: object, shape: Sequence[int]) -> Tensor:
        return Tensor(self._core.zeros(dtype_name(dtype), shape))

    def to_device(self, array: Array, dtype: object = None) -> Tensor:
        """The array's own memory if it is on this device and has `dtype`, and otherwise a copy."""
        tensor = finished(array, "the array")
        return Tensor(self._core.to_device(tensor, optional_dtype_name(dtype) or tensor.dtype))

    def load_plugin(self, library: PathLike) -> None:
        """Adds the ops and kernels of a shared library, for the runners made from now on."""
        self._core.load_plugin(library)

    def ops(self) -> dict[str, OpInfo]:
        return {fields[0]: OpInfo(*fields) for fields in self._core.ops()}

    def statistics(self) -> dict[str, Any]:
        """The caches' hits and misses, launches by kernel and setup times, named as in C++."""
        return self._core.statistics()

    def reset_statistics(self) -> None:
        self._core.reset_statistics()

    def __repr__(self) -> str:
        return f"<Context on {self.device}>"
