"""Putting back whatever a module changes as it runs: attributes, containers and tensors' data."""

import collections
import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)
_ATOMS = (type(None), bool, int, float, str, bytes, type, types.ModuleType)
#: The libraries whose objects, such as loggers and queues, belong to the whole program.
_SHARED = sys.stdlib_module_names - {"argparse", "collections", "types"}
#: How many objects that are neither modules nor containers the search passes through in a row.
#: A KV cache takes two. The limit keeps out the rest of a program that a module refers to.
_DEPTH = 3


def _container(thing: object) -> Any:
    """Its built-in class, whose methods work even where a subclass forbids changes."""
    return next((kind for kind in _CONTAINERS if isinstance(thing, kind)), None)


def _parts(thing: Any) -> list[tuple[str, Any]]:
    """What an object refers to, each with the name that leads there, if there is one."""
    if isinstance(thing, dict):
        return [(key if isinstance(key, str) else "", item) for key, item in dict.items(thing)]
    if isinstance(thing, (*_CONTAINERS, tuple)):
        return [("", item) for item in thing]
    if isinstance(thing, types.MethodType):
        return [("", thing.__self__), ("", thing.__func__)]
    if isinstance(thing, functools.partial):
        return [("", thing.func), ("", thing.args), ("", thing.keywords)]
    if isinstance(thing, types.FunctionType):  # Such as a hook that collects activations.
        found = [(name, thing.__globals__.get(name)) for name in thing.__code__.co_names]
        found = [(name, item) for name, item in found if type(item) in _CONTAINERS]
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            if cell != types.CellType():
                found.append((name, cell.cell_contents))
        return found
    library = type(thing).__module__.partition(".")[0]
    if library in _SHARED:
        return []
    members = [own for kind in type(thing).__mro__ for own in vars(kind).get("__slots__", ())]
    found = [(name, getattr(thing, name, None)) for name in members if not name.startswith("__")]
    return [*found, ("", vars(thing))] if hasattr(thing, "__dict__") else found


def _reachable(root: object, through_code: bool = True) -> Iterator[tuple[str, Any]]:
    """The objects behind the root, with their paths."""
    seen, waiting = {}, collections.deque([("", root, 0)])
    while waiting:
        path, thing, depth = waiting.popleft()
        if id(thing) in seen or (not through_code and callable(thing)):
            continue
        seen[id(thing)] = thing
        yield path, thing
        if isinstance(thing, torch.nn.Module):
            depth = 0
        elif not isinstance(thing, (*_CONTAINERS, tuple)):
            depth += 1
        if depth <= _DEPTH and not isinstance(thing, torch.Tensor):
            for name, part in _parts(thing):
                if not isinstance(part, _ATOMS):
                    waiting.append((_joined(path, name), part, depth))


def _joined(path: str, name: object) -> str:
    unnamed = not isinstance(name, str) or name in ("", "_modules", "_parameters", "_buffers")
    return path if unnamed else f"{path}.{name}".removeprefix(".")


def holds_tensors(thing: object) -> bool:
    """Whether it is data with tensors in it. Functions and modules count as code."""
    return any(isinstance(part, torch.Tensor) for _, part in _reachable(thing, through_code=False))


def _contents(container: Any) -> list[Any]:
    """A dict's keys and values alternate."""
    if isinstance(container, dict):
        return [half for entry in _container(container).items(container) for half in entry]
    return list(container)


def _fill(container: Any, contents: list[Any]) -> None:
    kind = _container(container)
    kind.clear(container)
    if isinstance(container, dict):
        for key, item in zip(contents[::2], contents[1::2], strict=True):
            kind.__setitem__(container, key, item)
    else:
        (set.update if kind is set else kind.extend)(container, contents)


def _same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _storage(tensor: torch.Tensor) -> int:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage().data_ptr() if plain else 0


class _Journal(TorchDispatchMode):
    """Copies the data of a tensor before an op first writes it, unless an op here has made it."""

    supports_higher_order_operators = True

    def __init__(self, paths: dict[int, str]) -> None:
        super().__init__()
        self._paths = paths
        self._made: set[int] = set()
        self.saved: dict[int, tuple[str, torch.UntypedStorage, torch.UntypedStorage]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets `torch.cond` and `torch.while_loop` find the tensors that their functions use."""
        return True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            return op(*args, **kwargs)
        for place, argument in enumerate(op._schema.arguments if op._schema.is_mutable else ()):
            given = args[place] if place < len(args) else kwargs.get(argument.name)
            for tensor in given if isinstance(given, list) else [given]:
                key = _storage(tensor) if argument.is_write else 0
                if key and key not in self._made and key not in self.saved:
                    storage = tensor.untyped_storage()
                    with _disable_current_modes():
                        data = storage.clone()
                    self.saved[key] = (self._paths.get(key, "a tensor outside it"), storage, data)
        result = op(*args, **kwargs)
        is_new = isinstance(result, torch.Tensor) and not op._schema.returns[0].alias_info
        if is_new and _storage(result) not in self._paths:
            self._made.add(_storage(result))
        return result


class Snapshot:
    """The state of all that an object refers to.

    The objects are restored rather than copied, since a copy's hooks and closures would still
    refer to the originals, and since many objects cannot be copied.
    """

    def __init__(self, root: object) -> None:
        found = list(_reachable(root))
        self._containers = [(path, own, _contents(own)) for path, own in found if _container(own)]
        self.tensors = [(path, own) for path, own in found if isinstance(own, torch.Tensor)]
        #: Code that runs within this context may also write the tensors' data.
        self.journal = _Journal({_storage(own): path for path, own in self.tensors})

    def replace_tensors(self, replacement: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Until `restore`. A tensor that is held twice gets one replacement."""
        new = {id(tensor): replacement(tensor) for _, tensor in self.tensors}
        for _, container, contents in self._containers:
            if not isinstance(container, set) and any(id(item) in new for item in contents):
                _fill(container, [new.get(id(item), item) for item in contents])

    def holders(self, tensor: torch.Tensor) -> int:
        """How many references there are to its memory."""
        held = (item for _, _, contents in self._containers for item in contents)
        return sum(torch.is_tensor(own) and _storage(own) == _storage(tensor) for own in held)

    def changes(self) -> list[str]:
        """The paths of what has changed."""
        paths = [path for path, _, _ in self.journal.saved.values()]
        for path, container, contents in self._containers:
            if _same(_contents(container), contents):
                continue
            if isinstance(container, dict):
                old = dict(zip(contents[::2], contents[1::2], strict=True))
                keys = [key for key, item in dict.items(container) if old.get(key) is not item]
                paths += [_joined(path, key) for key in keys]
            else:
                paths.append(path)
        return list(dict.fromkeys(paths))

    def restore(self) -> None:
        while self.journal.saved:
            _, (_, storage, data) = self.journal.saved.popitem()
            storage.copy_(data)
        for _, container, contents in self._containers:
            if not _same(_contents(container), contents):
                _fill(container, contents)


@contextmanager
def kept_generators() -> Iterator[None]:
    """Restores the global random generators of PyTorch's CPU, Python and NumPy."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield
