"""`export` and `export_pretrained`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._error import Error
from .._progress import progress, stage
from ._buffers import MoreBuffers, as_states
from ._call import Call
from ._dynamic import Conditions, checked_axes
from ._errors import refusal, summary
from ._folder import GRAPH, STATES, WEIGHTS, write_folder
from ._graph_file import GraphFile
from ._proof import Proof
from ._served import requirements
from ._trace import Axes, trace
from ._translate import translate
from ._work import Work


def _proved_file(call: Call, axes: Axes) -> GraphFile:
    name = call.places.name
    stage("tracing")
    traced = trace(call, axes)
    conditions = Conditions(call, traced, axes)
    stage("translating")
    try:
        ports, outputs, effects = translate(traced, axes, name)
    except Error:
        raise
    except Exception as error:
        place = call.places.text(call.places.of_error(error))
        raise refusal(f"{name} cannot be translated: {summary(error)}{place}") from error
    file = GraphFile(name, ports, outputs, {}, effects)
    proof = Proof(call, traced, axes, file, Work(outputs.values()))
    try:
        centre = proof.prove(conditions)
    except MoreBuffers:
        return _proved_file(call, axes)
    required = requirements(proof, conditions, centre)
    if required or call.buffers:
        states, outputs, writes = as_states(call.buffers, ports, outputs)
        file = GraphFile(name, ports, outputs, required, [*effects, *writes], states)
        proof.check_setup(file, centre)
    return file


def export(
    module: torch.nn.Module,
    inputs: Mapping[str, Any],
    folder: str | os.PathLike[str],
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    seed: str | None = None,
) -> None:
    """Writes the module, as in `eval()` mode, to `graph.json` and `weights.safetensors`.

    Buffers that it changes become states, whose present values go to `states.safetensors`.

    Args:
        module: It may be on any device, and is left as it was.
        inputs: The arguments of `forward` by name, or in order if it has none of these names.
            Tensors are examples of the graph's inputs; other values are fixed.
        folder: It is made if need be. An earlier export in it is replaced, whole or not at all.
        dynamic: Names for the axes whose sizes may change, as in `{"x": {0: "batch"}}`.
        seed: The name of one more input, an i64, from which the module's random numbers follow.

    Raises:
        Error: With the code "unsupported" if the module cannot be traced or translated, or if the
            graph does not compute what the module does.
    """
    path = Path(folder)
    call = Call(module, inputs, seed)
    axes = checked_axes(dynamic, call.examples)
    with progress(f"exporting {call.places.name}"), call.inference():
        file = _proved_file(call, axes)
        states = {STATES: {own: call.examples[own] for own in call.buffers}} if call.buffers else {}
        stage("writing")
        try:
            write_folder(path, {GRAPH: file.text(), WEIGHTS: file.weights, **states})
        except OSError as error:
            raise Error("io", f"cannot write the export to {path}: {error}") from error


def export_pretrained(
    checkpoint: str | os.PathLike[str], folder: str | os.PathLike[str], dtype: object = None
) -> None:
    """Makes a transformers model that generates text into a folder for `models.Exported`.

    Args:
        checkpoint: The model's folder. The export refers to its weights, which are not read.
        folder: It is made if need be. An earlier export in it is replaced, whole or not at all.
        dtype: The type that the model is traced in, if not that of its config.

    Raises:
        Error: With the code "unsupported" if the model cannot be traced or translated, or if it
            needs another cache than keys and values.
    """
    with progress(f"exporting {checkpoint}"):
        stage("importing transformers")
        from ._pretrained.export import write_step_model

        write_step_model(Path(checkpoint).absolute(), Path(folder), dtype)
