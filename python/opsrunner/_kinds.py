"""What differs between the array libraries. None is imported unless one of its arrays is met."""

import functools
import sys
from typing import Any

from . import _core
from ._error import Error
from ._streams import stream_handle, streams_of
from ._tensor import DLPACK_CUDA, Tensor

_DLPACK_MANAGED = 13
_LONG_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "bool": "bool",
}


class Kind:
    """Any producer of DLPack. Its results are `Tensor`s."""

    immutable = False
    # Whether `current_stream` is where the library puts its work. If not, only DLPack can tell.
    names_its_stream = False

    def gpu_of(self, array: Any) -> int | None:
        device, index = array.__dlpack_device__()
        return int(index) if device in (DLPACK_CUDA, _DLPACK_MANAGED) else None

    def current_stream(self, gpu: int) -> Any:
        return 0

    def borrow(self, array: Any, stream: int | None) -> _core.Tensor:
        """The array's memory, ready on `stream`, which is None for an array on the CPU."""
        # DLPack calls the default stream 1.
        ready_on = {} if stream is None else {"stream": stream or 1}
        try:
            capsule = array.__dlpack__(max_version=(1, 1), **ready_on)
        except TypeError:  # From before DLPack 1.0.
            capsule = array.__dlpack__(**ready_on)
        return _core.Tensor.from_capsule(capsule, self.immutable)

    def borrow_on_current(self, array: Any, current: Any) -> tuple[_core.Tensor, bool]:
        """The same on this library's current stream, and whether the array has to be kept."""
        return self.borrow(array, stream_handle(current)), True

    def allocate(self, gpu: int, dtype: str, shape: tuple[int, ...]) -> Any:
        """An array from the library's own pool on the current stream, or None if it has none."""
        return None

    def adopt(self, tensor: Tensor) -> Any:
        return tensor


class Own(Kind):
    def borrow(self, array: Any, stream: int | None) -> _core.Tensor:
        return array._ready_on(stream or 0)


class NumPy(Kind):
    def adopt(self, tensor: Tensor) -> Any:
        known = tensor.dtype not in ("bf16", "f8e4m3")
        return sys.modules["numpy"].from_dlpack(tensor) if known else tensor


class Jax(Kind):
    immutable = True

    def adopt(self, tensor: Tensor) -> Any:
        import jax.dlpack

        return jax.dlpack.from_dlpack(tensor)


class CuPy(Kind):
    names_its_stream = True

    def current_stream(self, gpu: int) -> Any:
        return sys.modules["cupy"].cuda.get_current_stream(gpu)

    def allocate(self, gpu: int, dtype: str, shape: tuple[int, ...]) -> Any:
        # It has bf16 only with ml_dtypes, which it then imports.
        if dtype == "f8e4m3" or (dtype == "bf16" and "ml_dtypes" not in sys.modules):
            return None
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(gpu):
            return cupy.empty(shape, _LONG_NAMES[dtype])


class Torch(Kind):
    names_its_stream = True

    def gpu_of(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def current_stream(self, gpu: int) -> Any:
        return sys.modules["torch"].cuda.current_stream(gpu)

    def borrow(self, array: Any, stream: int | None) -> _core.Tensor:
        if stream is None:
            return self._share(array)
        with sys.modules["torch"].cuda.device(array.device):
            return super().borrow(self._plain(array), stream)

    def borrow_on_current(self, array: Any, current: Any) -> tuple[_core.Tensor, bool]:
        tensor = self._share(array)
        # The caching allocator then holds the memory back itself, if another stream allocated it.
        self._plain(array).record_stream(current)
        # It cannot do that for another library's memory, whose storage is not resizable.
        return tensor, not array.untyped_storage().resizable()

    def allocate(self, gpu: int, dtype: str, shape: tuple[int, ...]) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, _LONG_NAMES[dtype]), device=f"cuda:{gpu}")

    def adopt(self, tensor: Tensor) -> Any:
        return sys.modules["torch"].from_dlpack(tensor)

    def _plain(self, array: Any) -> Any:
        if array.is_neg():
            raise BufferError("its sign is only noted, not stored; use resolve_neg()")
        return array.detach() if array.requires_grad else array

    def _share(self, array: Any) -> _core.Tensor:
        capsule = sys.modules["torch"].utils.dlpack.to_dlpack(self._plain(array))
        return _core.Tensor.from_capsule(capsule, False)


OWN = Own()
_OTHER = Kind()
_JAX = Jax()
_BY_PACKAGE = {
    "opsrunner": OWN,
    "torch": Torch(),
    "numpy": NumPy(),
    "cupy": CuPy(),
    "jax": _JAX,
    "jaxlib": _JAX,
}


@functools.cache
def _kind_of_class(cls: type) -> Kind | None:
    if not hasattr(cls, "__dlpack__"):
        return None
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), _OTHER)


class Given:
    """One of the caller's arrays. `what` names it in errors."""

    __slots__ = ("array", "gpu", "kind", "what")

    def __init__(self, array: object, what: str) -> None:
        cls: type = type(array)
        kind = _kind_of_class(cls)
        if kind is None:
            raise Error("argument", f"{what} is a {cls.__name__}, not an array with DLPack")
        self.array, self.kind, self.what = array, kind, what
        try:
            self.gpu = kind.gpu_of(array)
        except BufferError as error:
            raise self._refusal(error) from error

    def borrow(self, stream: int, currents: dict[object, Any]) -> tuple[_core.Tensor, bool]:
        """Its memory, ready on `stream`, and whether it has to be kept while work is queued.

        `currents` spares the arrays of one call from each asking for the current stream.
        """
        try:
            if self.gpu is None:
                return self.kind.borrow(self.array, None), False
            if (key := (self.kind, self.gpu)) not in currents:
                currents[key] = self.kind.current_stream(self.gpu)
            if stream == stream_handle(currents[key]):
                return self.kind.borrow_on_current(self.array, currents[key])
            return self.kind.borrow(self.array, stream), True
        except (BufferError, RuntimeError) as error:
            raise self._refusal(error) from error

    def _refusal(self, error: Exception) -> Error:
        code = error.code if isinstance(error, Error) else "argument"
        return Error(code, f"{self.what} cannot be shared: {error}")


def finished(array: object, what: str) -> _core.Tensor:
    """The array's memory, once the work that fills it is done."""
    given = Given(array, what)
    tensor, _ = given.borrow(0, {})
    if given.gpu is not None:
        streams_of(given.gpu).synchronize(0)
    return tensor
