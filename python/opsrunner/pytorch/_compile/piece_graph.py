"""A piece in the library's ops, in which each weight may become a constant or an input."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ... import _core
from ..._context import Context
from ..._kinds import finished
from .._graph_file import GraphFile, in_order
from .._nodes.values import Value


def operands(value: Value) -> list[Value]:
    return [own for own in value.inputs if isinstance(own, Value)]


class PieceGraph(NamedTuple):
    #: Constants whose data only a call can give.
    weights: Sequence[Value]
    inputs: Sequence[Value]
    results: Mapping[str, Value]
    effects: Sequence[Value]

    def values(self) -> list[Value]:
        """Each comes after its operands."""
        return in_order([*self.results.values(), *self.effects])

    def varying(self, constants: Collection[str] = ()) -> set[Value]:
        """The values that depend on an input, or on a weight other than those of these names."""
        found = {*self.inputs, *(own for own in self.weights if own.name not in constants)}
        for value in self.values():
            if not found.isdisjoint(operands(value)):
                found.add(value)
        return found

    def runner(self, context: Context, constants: Mapping[str, _core.Tensor]) -> _core.OpsRunner:
        """Its inputs are those of the piece, and then the weights that are not in `constants`."""
        ports = [*self.inputs, *(own for own in self.weights if own.name not in constants)]
        file = GraphFile("compiled", ports, self.results, {}, self.effects)
        data = {
            name: constants[name] if name in constants else finished(own, name)
            for name, own in file.weights.items()
        }
        graph = _core.graph_from_json(context._core, file.text(), data, None)
        return _core.OpsRunner(context._core, graph)
