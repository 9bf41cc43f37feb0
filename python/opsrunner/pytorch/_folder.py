"""Writing an export's files."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import torch

from .._files import save_safetensors

GRAPH = "graph.json"
WEIGHTS = "weights.safetensors"
STEP_MODEL = "step_model.json"
STATES = "states.safetensors"
#: In the order in which an earlier export's files leave.
_NAMES = (GRAPH, STEP_MODEL, STATES, WEIGHTS)
#: For each file's name, its text or its tensors.
Files: TypeAlias = Mapping[str, str | Mapping[str, torch.Tensor]]


def write_folder(folder: Path, files: Files) -> None:
    """All files appear whole. Otherwise the folder keeps what it had, or is not made."""
    missing = [own for own in (folder, *folder.parents) if not os.path.lexists(own)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace_files(folder, files)
    except BaseException:
        for own in missing:
            with suppress(OSError):
                own.rmdir()
        raise


def _replace_files(folder: Path, files: Files) -> None:
    for name in _NAMES:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder")
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        stage = Path(temporary)
        for name, contents in files.items():
            if not isinstance(contents, str):
                save_safetensors(stage / name, {k: x.resolve_neg() for k, x in contents.items()})
                continue
            with open(stage / name, "wb") as text:
                text.write(contents.encode())
                text.flush()
                os.fsync(text.fileno())
        # The old graph leaves first and the new one comes last, so that none meets other weights.
        # States that this export does not have may be the user's own.
        old = [name for name in _NAMES if os.path.lexists(folder / name)]
        old = [name for name in old if name != STATES or name in files]
        moves = [(folder / name, stage / f"old.{name}") for name in old]
        moves += [(stage / name, folder / name) for name in reversed(_NAMES) if name in files]
        done = []
        try:
            for source, target in moves:
                os.replace(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                os.replace(target, source)
            raise
