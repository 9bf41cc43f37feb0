"""Writing an export's two files."""

import ctypes
import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import torch

from ._ir.values import DTYPES

GRAPH = "graph.json"
WEIGHTS = "weights.safetensors"


def _write_safetensors(file: BinaryIO, tensors: Mapping[str, torch.Tensor]) -> None:
    # The widest types go first, so that each tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda entry: -entry[1].element_size())
    header, end = {}, 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        dtype = DTYPES[tensor.dtype][1]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in ordered:
        dense = tensor.resolve_neg().contiguous()
        if dense.nbytes:
            file.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))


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
        with open(stage / GRAPH, "wb") as text, open(stage / WEIGHTS, "wb") as data:
            text.write(graph.encode())
            _write_safetensors(data, weights)
            for file in (text, data):
                file.flush()
                os.fsync(file.fileno())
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
