"""Where in the user's code something happened: the module, and the line of source."""

import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType

import sympy
import torch

_PACKAGE = Path(__file__).parent
_TORCH = Path(torch.__file__).parent
_LAYERS = _TORCH / "nn" / "modules"


def own_name(path: str) -> str:
    """A path within the user's module, which is traced as `module` of another."""
    return "" if path == "module" else path.removeprefix("module.")


@cache
def _relevance(file: str) -> int:
    """2 for a model's own code, 1 for a layer of `torch.nn`, and 0 for other machinery."""
    path = Path(file)
    if path.is_relative_to(_LAYERS):
        return int(path.name not in ("module.py", "container.py"))
    machinery = (_PACKAGE, _TORCH, Path(sympy.__file__).parent)
    standard = path.is_relative_to(sysconfig.get_path("stdlib")) and "-packages" not in file
    generated = file.startswith(("<eval_with_key>", "<frozen", "<string>"))
    return 0 if standard or generated or any(map(path.is_relative_to, machinery)) else 2


def innermost(files: Sequence[str]) -> int | None:
    """Which frame to show, given the frames' files from the outermost on."""
    # The frames before this package's first are those of the program that exports.
    start = next((i for i, file in enumerate(files) if file.startswith(str(_PACKAGE))), 0)
    best = max(range(start, len(files)), key=lambda i: (_relevance(files[i]), i), default=None)
    return best if best is not None and _relevance(files[best]) else None


@dataclass(frozen=True)
class Place:
    #: The path, as in `named_modules()`. That of the whole module is empty.
    module: str = ""
    file: str = ""
    line: int = 0

    @staticmethod
    def of_node(node: torch.fx.Node) -> "Place":
        stack = node.meta.get("nn_module_stack") or {}
        path = next(reversed(stack.values()), ("", ""))[0]
        module = own_name(path) if path.startswith("module") else ""
        lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        return Place(module, lines[-1][0], int(lines[-1][1])) if lines else Place(module)

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""


class Places:
    """Finds and describes places in one module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.name = type(module).__name__
        self._parts = dict(module.named_modules(remove_duplicate=False))
        self._paths = {id(part): path for path, part in module.named_modules()}

    def here(self) -> Place:
        """That which the module has reached, if it is being traced."""
        return self._of_frames(reversed(list(traceback.walk_stack(sys._getframe()))))

    def of_error(self, error: BaseException) -> Place:
        return self._of_frames(traceback.walk_tb(error.__traceback__))

    def _of_frames(self, frames: Iterable[tuple[FrameType, int]]) -> Place:
        module, lines = "", []
        for frame, line in frames:
            # Once the module has run, PyTorch and the translation work on its nodes.
            if frame.f_code.co_name in ("run_node", "_translated"):
                for local in frame.f_locals.values():
                    if isinstance(local, torch.fx.Node):
                        return Place.of_node(local)
            if "self" in frame.f_code.co_varnames:
                module = self._paths.get(id(frame.f_locals.get("self")), module)
            lines.append((frame.f_code.co_filename, line))
        shown = innermost([file for file, _ in lines])
        return Place(module) if shown is None else Place(module, *lines[shown])

    def owner(self, path: str) -> str:
        """The innermost module along the path of an attribute."""
        while path not in self._parts:
            path = path.rpartition(".")[0]
        return path

    def text(self, place: Place) -> str:
        """Indented lines that go after a message."""
        part = self._parts.get(place.module)
        kind = "" if part is None else f" ({type(part).__name__})"
        text = f"\n  in {place.module}{kind}" if place.module else f"\n  in {self.name} itself"
        if not place.file:
            return text
        code = linecache.getline(place.file, place.line).strip()
        return f"{text}, at {place.source}" + (f"\n    {code}" if code else "")
