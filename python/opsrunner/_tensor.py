"""The package's own array."""

import sys
from typing import Any, Protocol

from . import _core
from ._error import Error
from ._streams import streams_of

DLPACK_CPU = 1
DLPACK_CUDA = 2


class Array(Protocol):
    """What speaks DLPack: an array of PyTorch, NumPy, CuPy or JAX, a `Tensor`, and others."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


def dtype_name(dtype: object) -> str:
    """Spells "bf16", torch.bfloat16, numpy.float32 or an array's dtype for the library."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


def optional_dtype_name(dtype: object) -> str | None:
    return None if dtype is None else dtype_name(dtype)


def device_name(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


class Tensor:
    """Memory from a context or a file. Any `from_dlpack` shares it without a copy."""

    def __init__(self, core: _core.Tensor) -> None:
        if not isinstance(core, _core.Tensor):
            raise Error("argument", "to make a Tensor of an array, use Context.to_device")
        self._core = core

    @property
    def dtype(self) -> str:
        return self._core.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._core.shape

    @property
    def device(self) -> str:
        return device_name(self._core.gpu)

    def cpu(self, dtype: object = None) -> "Tensor":
        """The values on the CPU, contiguous, and converted if a `dtype` is given."""
        return Tensor(self._ready_on(0).cpu(optional_dtype_name(dtype) or self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        if self.dtype in ("bf16", "f8e4m3") or self.device != "cpu":
            raise TypeError(f"NumPy cannot share {self}; convert it with .cpu('f32')")
        self._refuse_narrowing(dtype)
        return numpy.array(numpy.from_dlpack(self), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._core.gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self} is only shared where it is; copy it afterwards")
        self._refuse_narrowing()
        core = self._core if stream == -1 else self._ready_on(stream or 0)
        try:
            return core.to_capsule(max_version is not None and max_version[0] >= 1)
        except Error as error:
            raise BufferError(str(error)) from None

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.shape)} on {self.device}>"

    def _refuse_narrowing(self, asked: Any = None) -> None:
        """Raises if JAX is about to keep only the low 32 bits of a value that needs more.

        Without x64 it takes an i64 array as int32 and says nothing. No protocol names the taker of
        an array, so the caller of this method's caller has to show that it is JAX.
        """
        if self.dtype != "i64" or (jax := sys.modules.get("jax")) is None:
            return
        taker = sys._getframe(1).f_back
        if taker is None or taker.f_globals.get("__name__", "").partition(".")[0] != "jax":
            return
        if jax.config.jax_enable_x64 or (asked is not None and asked.kind not in "iu"):
            return
        values = sys.modules["numpy"].from_dlpack(self.cpu())
        for value in (int(values.min(initial=0)), int(values.max(initial=0))):
            if not -(2**31) <= value < 2**31:
                raise Error(
                    "dtype",
                    f"{self} holds {value}, which JAX would cut to 32 bits; first call "
                    "jax.config.update('jax_enable_x64', True)",
                )

    def _ready_on(self, stream: int) -> _core.Tensor:
        if (gpu := self._core.gpu) is not None:
            streams_of(gpu).order_after([self], stream)
        return self._core
