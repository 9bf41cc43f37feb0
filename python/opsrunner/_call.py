"""The arrays of one call, on their way to the library and back."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from . import _core
from ._error import Error
from ._kinds import OWN, Given
from ._streams import stream_handle, streams_of
from ._tensor import Array, Tensor

# By name, or in the graph's order.
Arrays: TypeAlias = Mapping[str, Array] | Sequence[Array]
Named: TypeAlias = list[tuple[str, _core.Tensor]]


def _entries(arrays: Arrays | None, role: str) -> list[tuple[str, Given]]:
    if arrays is None:
        return []
    if isinstance(arrays, Mapping):
        return [(name, Given(array, f"the {role} '{name}'")) for name, array in arrays.items()]
    if isinstance(arrays, Sequence):
        return [("", Given(array, f"{role} {index}")) for index, array in enumerate(arrays)]
    kind = type(arrays).__name__
    raise Error("argument", f"the {role}s are a {kind}; give a dict of arrays, or a list")


class Producers:
    """Whatever may have queued work on a call's arrays since they were borrowed."""

    def __init__(self, arrays: Sequence[Given]) -> None:
        self._tensors = [given.array for given in arrays if given.kind is OWN]
        self._libraries = {given.kind for given in arrays if given.kind.names_its_stream}
        self._others = [
            given
            for given in arrays
            if not (given.kind is OWN or given.kind.names_its_stream or given.kind.immutable)
        ]

    def precede(self, gpu: int, stream: int, execution: object) -> None:
        """Makes `stream` wait for them, and for the earlier work of `execution`."""
        streams = streams_of(gpu)
        streams.order_after([execution, *self._tensors], stream)
        for kind in self._libraries:
            streams.order_after_stream(stream_handle(kind.current_stream(gpu)), stream)
        for given in self._others:
            given.borrow(stream, {})


class Call:
    """The first array on a GPU, or else the first of all, sets the stream and the results' kind.

    `Tensor`s do not count, so that they can be the states beside another library's inputs.
    """

    def __init__(
        self,
        context: _core.Context,
        inputs: Arrays,
        states: Arrays | None,
        outputs: Arrays | None,
        stream: object,
    ) -> None:
        lists = [_entries(inputs, "input"), _entries(states, "state"), _entries(outputs, "output")]
        foreign = [given for entries in lists for _, given in entries if given.kind is not OWN]
        on_gpu = [given for given in foreign if given.gpu is not None]
        self.context = context
        self.kind = (on_gpu or foreign)[0].kind if foreign else OWN
        self.from_host = bool(foreign) and not on_gpu
        self._gpu = context.gpu if on_gpu else None
        self.stream = self.choose_stream(stream)
        self._currents: dict[object, Any] = {}
        # What must outlive the queued work: the arrays, and the shares in their memory.
        self.kept: list[object] = []
        self._on_gpu: list[Given] = []
        self.inputs, self.states, self.outputs = (
            [(name, self._borrow(given)) for name, given in entries] for entries in lists
        )
        self._given_outputs = [given.array for _, given in lists[2]]

    def choose_stream(self, stream: object) -> int:
        if stream is None:
            stream = 0 if self._gpu is None else self.kind.current_stream(self._gpu)
        return stream_handle(stream)

    def upload_inputs(self) -> None:
        if self.context.gpu is None:
            return
        for index, (name, tensor) in enumerate(self.inputs):
            if tensor.gpu is None:
                self.inputs[index] = name, self.context.to_device(tensor, tensor.dtype)
                self.kept.append(self.inputs[index])

    def complete_outputs(self, plan: _core.Plan) -> dict[str, Any]:
        """Allocates those that were not given, and returns all of them."""
        ports = plan.outputs()
        # Whatever is wrong with the given ones is left for the library to name.
        given = {
            name or (ports[index][0] if index < len(ports) else ""): self._given_outputs[index]
            for index, (name, _) in enumerate(self.outputs)
        }
        results = {}
        for name, dtype, shape in ports:
            if name in given:
                results[name] = given[name]
            else:
                results[name], tensor = self._allocate(dtype, shape)
                self.outputs.append((name, tensor))
        return results

    def workspace(self, plan: _core.Plan, given: Array | None) -> _core.Tensor:
        if given is not None:
            return self._borrow(Given(given, "the workspace"))
        return self._allocate("u8", (plan.workspace_bytes(),))[1]

    def adopt(self, results: dict[str, Any]) -> dict[str, Any]:
        """Hands the `Tensor`s that this call has allocated to the arrays' library."""
        given = {id(array) for array in self._given_outputs}
        return {
            name: self.kind.adopt(array)
            if isinstance(array, Tensor) and id(array) not in given
            else array
            for name, array in results.items()
        }

    def producers(self) -> "Producers":
        return Producers(self._on_gpu)

    def _borrow(self, given: Given) -> _core.Tensor:
        tensor, keep = given.borrow(self.stream, self._currents)
        if given.gpu is not None:
            self._on_gpu.append(given)
        if keep:
            self.kept += given.array, tensor
        return tensor

    def _allocate(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, _core.Tensor]:
        array = None if self._gpu is None else self.kind.allocate(self._gpu, dtype, shape)
        if array is None:
            array = Tensor(self.context.empty(dtype, shape))
        return array, self._borrow(Given(array, "a new array"))
