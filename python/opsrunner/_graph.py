"""Building graphs."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

from . import _core
from ._context import Context
from ._core import Value
from ._error import Error
from ._kinds import finished
from ._tensor import Array, Tensor, dtype_name

# An integer, a name, or an expression such as "batch*tokens".
Dim: TypeAlias = int | str
Operand: TypeAlias = Value | float | None


class Port(NamedTuple):
    """An input, a state or an output. In a plan, every size is an integer."""

    name: str
    dtype: str
    shape: tuple[Any, ...]


class Node(NamedTuple):
    """One node of a graph, with the parameters that it was given."""

    name: str
    op: str
    params: dict[str, Any]
    inputs: list[Operand]
    outputs: list[Value]
    #: A copy of the graph that it calls, if `op` is "call".
    callee: "Graph | None"
    #: Copies of the graphs of an "if" or a "loop".
    bodies: "tuple[Graph, ...]" = ()


def _number(value: object) -> Any:
    """Python's own type for a NumPy scalar, which the library would otherwise truncate."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _dims(sizes: Iterable[object], what: str) -> list[Dim]:
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise Error("argument", f"{what} is {sizes!r}, not a list of sizes")
    dims = [_number(size) for size in sizes]
    if not all(isinstance(dim, int | str) for dim in dims):
        raise Error("argument", f"{what} is {dims}, but a size is an integer or a string")
    return dims


def _param(name: str, value: object) -> Any:
    if isinstance(value, list | tuple | range):
        return _dims(value, f"the parameter '{name}'")
    value = _number(value)
    return value if value is None or isinstance(value, int | float | str) else dtype_name(value)


def _operands(inputs: Sequence[Operand], user: str) -> list[Operand]:
    if not isinstance(inputs, Sequence):
        raise Error("argument", f"{user} takes a list of operands, not {inputs!r}")
    operands = [_number(operand) for operand in inputs]
    for index, operand in enumerate(operands):
        if operand is not None and not isinstance(operand, Value | int | float):
            raise Error(
                "argument",
                f"operand {index} of {user} is a {type(operand).__name__}, not a Value, a number "
                "or None; an array goes through Graph.constant",
            )
        if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
            raise Error("argument", f"operand {index} of {user} is {operand}, beyond 64 bits")
    return operands


class Graph:
    """Ops and the tensors between them. It is checked when a runner is made.

    With a `context`, `Value.shape` also sees through the ops of that context's plugins.
    """

    def __init__(self, name: str = "graph", context: Context | None = None) -> None:
        self._core = _core.Graph(name) if context is None else _core.Graph(name, context._core)

    def input(self, name: str, dtype: object, shape: Sequence[Dim]) -> Value:
        """A size that is a name is dynamic, and is bound by the array that the caller passes."""
        return self._core.input(name, dtype_name(dtype), _dims(shape, f"the shape of '{name}'"))

    def state(self, name: str, dtype: object, shape: Sequence[Dim]) -> Value:
        """A caller's array that ops update in place, such as a KV cache."""
        return self._core.state(name, dtype_name(dtype), _dims(shape, f"the shape of '{name}'"))

    def constant(self, name: str, array: Array) -> Value:
        """The array is shared, not copied, and must keep its values while a runner uses it."""
        return self._core.constant(name, finished(array, f"the constant '{name}'"))

    @overload
    def add(
        self,
        op: str,
        /,
        inputs: Sequence[Operand] = (),
        name: str = "",
        *,
        outputs: None = None,
        **params: object,
    ) -> Value: ...

    @overload
    def add(
        self,
        op: str,
        /,
        inputs: Sequence[Operand] = (),
        name: str = "",
        *,
        outputs: int | Sequence[str],
        **params: object,
    ) -> list[Value]: ...

    def add(
        self,
        op: str,
        /,
        inputs: Sequence[Operand] = (),
        name: str = "",
        *,
        outputs: int | Sequence[str] | None = None,
        **params: object,
    ) -> Value | list[Value]:
        """Adds a node. `op` and its `params` are in docs/reference/ops.md and `Context.ops()`.

        It returns the one output, or a list if `outputs` gives their number or their names.
        """
        if isinstance(outputs, str):
            raise Error("argument", f"outputs is '{outputs}', not a number or a list of names")
        names = [""] if outputs is None else [""] * outputs if isinstance(outputs, int) else outputs
        converted = {key: _param(key, value) for key, value in params.items()}
        values = self._core.add(op, converted, _operands(inputs, op), name, names)
        return values[0] if outputs is None else values

    def call(self, callee: "Graph", inputs: Sequence[Operand], name: str = "") -> list[Value]:
        """Nests `callee`, given its inputs and then its states, and returns its outputs."""
        return self._core.call(callee._core, _operands(inputs, callee.name), name)

    def nest(
        self,
        op: str,
        /,
        bodies: Sequence["Graph"],
        inputs: Sequence[Operand] = (),
        name: str = "",
        **params: object,
    ) -> list[Value]:
        """Adds an "if" with its two graphs, or a "loop" with its one, and returns its outputs."""
        converted = {key: _param(key, value) for key, value in params.items()}
        graphs = [body._core for body in bodies]
        return self._core.nest(op, converted, graphs, _operands(inputs, op), name)

    def output(self, name: str, value: Value) -> None:
        self._core.output(name, value)

    def require(self, condition: str, message: str = "") -> None:
        """Makes setup refuse the sizes that break a condition such as "tokens <= 512"."""
        self._core.require(condition, message)

    @property
    def nodes(self) -> list[Node]:
        """Each comes after those that it reads."""
        return [
            Node(
                name,
                op,
                params,
                inputs,
                outputs,
                wrap_graph(callee) if callee else None,
                tuple(map(wrap_graph, bodies)),
            )
            for name, op, params, inputs, outputs, callee, bodies in self._core.nodes()
        ]

    @property
    def name(self) -> str:
        return self._core.name()

    @property
    def inputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.inputs()]

    @property
    def states(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.states()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.outputs()]

    @property
    def constants(self) -> dict[str, Tensor]:
        """Those of all levels, by the names under which `save_graph` refers to them."""
        return {name: Tensor(tensor) for name, tensor in self._core.constants().items()}

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}>"


def wrap_graph(core: _core.Graph) -> Graph:
    graph = Graph()
    graph._core = core
    return graph
