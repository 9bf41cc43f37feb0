"""From values to the text of a graph file, and its weights."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ._nodes.sizes import spell
from ._nodes.values import DTYPES, Body, Operand, Value

VIEWS = ("reshape", "expand", "permute", "narrow", "slice")


def in_order(outputs: Iterable[Value]) -> list[Value]:
    """All that the outputs need, in the order in which it was made."""
    needed, waiting = set(), list(outputs)
    while waiting:
        value = waiting.pop()
        if value not in needed:
            needed.add(value)
            waiting.extend(x for x in (*value.inputs, *value.results) if isinstance(x, Value))
    return sorted(needed, key=lambda value: value.serial)


class _Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def take(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name


def _number(number: Any) -> Any:
    return str(number) if isinstance(number, float) and not math.isfinite(number) else number


def _declaration(name: str, value: Value) -> dict[str, Any]:
    return {"name": name, "dtype": DTYPES[value.dtype], "shape": list(map(spell, value.shape))}


class GraphFile:
    """A node is named after its module, and also after its op if the module has others."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Value],
        outputs: Mapping[str, Value],
        requirements: Mapping[str, int | str],
        effects: Sequence[Value] = (),
        states: Sequence[Value] = (),
    ) -> None:
        """The `states` are among the inputs. A constant that is among them becomes an input."""
        self.weights: dict[str, torch.Tensor] = {}
        #: For each node's name, the node of the trace that it comes from.
        self.origins: dict[str, torch.fx.Node | None] = {}
        #: The graphs of branches and loops.
        self.bodies: dict[str, Any] = {}
        self._names = _Names()
        self._results: dict[Value, str] = {}
        self._kernels: Counter[str | None] = Counter()
        self._sections: dict[str, Any] = {
            "format": 1,
            "name": name,
            **self._graph(inputs, outputs, effects),
        }
        if states:
            self._sections["inputs"] = [
                _declaration(self._results[own], own) for own in inputs if own not in states
            ]
            self._sections["states"] = [_declaration(self._results[own], own) for own in states]
        if self.bodies:
            self._sections["graphs"] = self.bodies
        if requirements:
            self._sections["requirements"] = [
                {"condition": f"{size} == 0", "message": f"the export requires {words}"}
                for words, size in requirements.items()
            ]

    def text(self) -> str:
        """JSON with a line for each entry."""
        parts = []
        for key, section in self._sections.items():
            body = json.dumps(section, allow_nan=False)
            if isinstance(section, list) and section:
                body = "[\n" + ",\n".join(f"    {json.dumps(entry)}" for entry in section) + "\n  ]"
            parts.append(f'  "{key}": {body}')
        return "{\n" + ",\n".join(parts) + "\n}\n"

    def _graph(
        self, inputs: Sequence[Value], outputs: Mapping[str, Value], effects: Sequence[Value]
    ) -> dict[str, Any]:
        self._results |= {value: self._names.take(value.name) for value in inputs}
        values, ports = in_order([*outputs.values(), *effects]), set(inputs)
        constants = [
            self._constant(value)
            for value in values
            if value.op == "constant" and value not in ports
        ]
        # A node with several results is written once, for the first of them.
        nodes = [
            value
            for value in values
            if value.op not in ("input", "constant") and value not in value.results[1:]
        ]
        self._kernels.update(value.module for value in nodes if value.op not in VIEWS)
        return {
            "inputs": [_declaration(self._results[value], value) for value in inputs],
            "constants": constants,
            "nodes": [self._node(value) for value in nodes],
            "outputs": [{"name": own, "value": self._operand(v)} for own, v in outputs.items()],
        }

    def _body(self, stem: str, body: Body) -> str:
        key = self._names.take(f"{stem}:body")
        outputs = {f"output_{i}": value for i, value in enumerate(body.outputs)}
        self.bodies[key] = self._graph(body.inputs, outputs, body.effects)
        return key

    def _constant(self, value: Value) -> dict[str, Any]:
        name = self._names.take(value.name)
        self._results[value], self.weights[name] = name, value.tensor
        return _declaration(name, value)

    def _operand(self, x: Operand) -> Any:
        if isinstance(x, Value):
            return self._results[x]
        return {"number": _number(x)} if isinstance(_number(x), str) else x

    def _node(self, value: Value) -> dict[str, Any]:
        module = value.module
        alone = self._kernels[module] == 1 and value.op not in VIEWS
        stem = value.op if not module else module if alone else f"{module}/{value.op}"
        name = self._names.take(stem)
        self.origins[name] = value.origin
        entry: dict[str, Any] = {"name": name, "op": value.op}
        if value.params:
            entry["params"] = {key: _number(param) for key, param in value.params.items()}
        entry["inputs"] = [self._operand(x) for x in value.inputs]
        self._results[value] = name
        if value.bodies:
            entry["graphs"] = [self._body(name, body) for body in value.bodies]
        for i, other in enumerate(value.results[1:], 1):
            are_indices = other.dtype == torch.int64 and not value.bodies
            self._results[other] = self._names.take(f"{name}:{'indices' if are_indices else i}")
        if value.results:
            entry["outputs"] = [self._results[own] for own in value.results]
        return entry
