"""Writing an export's two files."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from .._files import save_safetensors

GRAPH = "graph.json"
WEIGHTS = "weights.safetensors"


def write_folder(folder: Path, graph: str, weights: Mapping[str, torch.Tensor]) -> None:
    """Both files appear whole. Otherwise the folder keeps what it had, or is not made."""
    missing = [own for own in (folder, *folder.parents) if not os.path.lexists(own)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace_files(folder, graph, weights)
    except BaseException:
        for own in missing:
            with suppress(OSError):
                own.rmdir()
        raise


def _replace_files(folder: Path, graph: str, weights: Mapping[str, torch.Tensor]) -> None:
    for name in (GRAPH, WEIGHTS):
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder")
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        stage = Path(temporary)
        with open(stage / GRAPH, "wb") as text:
            text.write(graph.encode())
            text.flush()
            os.fsync(text.fileno())
        save_safetensors(stage / WEIGHTS, {name: x.resolve_neg() for name, x in weights.items()})
        # The old graph leaves first and the new one comes last, so that none meets other weights.
        old = [name for name in (GRAPH, WEIGHTS) if os.path.lexists(folder / name)]
        moves = [(folder / name, stage / f"old.{name}") for name in old]
        moves += [(stage / name, folder / name) for name in (WEIGHTS, GRAPH)]
        done = []
        try:
            for source, target in moves:
                os.replace(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                os.replace(target, source)
            raise
