"""Tracing a transformers model from `input_ids` to `logits`, and writing its folder."""

import bisect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sympy
import torch

from ... import _core
from ..._context import Context
from ..._error import Error
from ..._progress import stage
from .._call import Call
from .._dynamic import Conditions, condition_text
from .._errors import misuse, refusal, some
from .._folder import GRAPH, STEP_MODEL, WEIGHTS, write_folder
from .._graph_file import GraphFile
from .._nodes.sizes import symbol
from .._trace import Axes, Tensors, Trace, trace
from .._translate import translate
from .attention import whole_attention
from .experts import indexed_experts
from .loading import load, read_config
from .masks import plain_masks
from .rope import fix_frequencies
from .written_attention import written_attention

_UNLIMITED = 1 << 30


def _encoder_input(model: Any) -> tuple[str, torch.Tensor, Mapping[int, str]]:
    """Its name in the graph, an example, and its dynamic axes other than the batch."""
    name, dtype = model.main_input_name, model.dtype
    config = getattr(model.get_encoder(), "config", model.config)
    if name == "input_ids":
        return "encoder_input_ids", torch.zeros(2, 5, dtype=torch.int64), {1: "encoder_tokens"}
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        shape = (2, config.num_mel_bins, 2 * config.max_source_positions)
        return name, torch.zeros(shape, dtype=dtype), {}
    if name == "input_values":
        return name, torch.zeros(2, 16_000, dtype=dtype), {1: "samples"}
    if name == "pixel_values" and isinstance(getattr(config, "image_size", None), int):
        side = config.image_size
        return name, torch.zeros(2, config.num_channels, side, side, dtype=dtype), {}
    raise refusal(f"the shape of {type(model).__name__}'s '{name}' is not known")


def _logits(call: Call, tensors: Tensors) -> Tensors:
    model, (ids, *encoded) = call.module, tensors.values()
    if call.buffers:
        raise refusal(f"{call.places.name} keeps state outside its attention: {some(call.buffers)}")
    if encoded:
        arguments = {"decoder_input_ids": ids, str(model.main_input_name): encoded[0]}
    else:
        arguments = {"input_ids": ids}
    return {"logits": model(**arguments, use_cache=False, return_dict=True).logits}


def _most_tokens(call: Call, traced: Trace, axes: Axes) -> list[int]:
    """The bounds that the trace puts on the tokens. Any other condition on them is a refusal.

    A model's branches for one token or one sequence are shortcuts, which the graph does without.
    """
    tokens, batch, bounds = symbol("tokens"), symbol("batch"), []
    for condition in Conditions(call, traced, axes).firm:
        if not condition.free_symbols & {tokens, batch}:
            continue
        if condition.subs({tokens: tokens + 1, batch: batch + 1}) is sympy.true:
            continue
        is_bound = isinstance(condition, sympy.Rel) and condition.rel_op not in ("==", "!=")
        if not is_bound or condition.free_symbols != {tokens} or not condition.subs(tokens, 2):
            raise refusal(f"{call.places.name} is traced only where {condition_text(condition)}")
        sizes = range(2, _UNLIMITED)
        bounds.append(1 + bisect.bisect(sizes, False, key=lambda n: not condition.subs(tokens, n)))
    return [bound for bound in bounds if bound < _UNLIMITED - 1]


def _learned_positions(config: Any) -> int | None:
    """Rotary and relative positions have no end."""
    if getattr(config, "rope_parameters", None) or hasattr(
        config, "relative_attention_num_buckets"
    ):
        return None
    lengths = (
        getattr(config, own, 0) for own in ("max_target_positions", "max_position_embeddings")
    )
    return next((own for own in lengths if own and own > 0), None)


def _graph_file(model: Any, empty: set[int]) -> tuple[GraphFile, int | None]:
    """With its `short_length`. `empty` has the addresses of the tensors that hold no data."""
    name = type(model).__name__
    inputs = {"input_ids": torch.zeros(2, 3, dtype=torch.int64)}
    axes = {"input_ids": {0: "batch", 1: "tokens"}}
    if model.config.is_encoder_decoder:
        port, inputs[port], words = _encoder_input(model)
        axes[port] = {0: "batch", **words}
    limits = [
        own for own in [_learned_positions(model.config.get_text_config(decoder=True))] if own
    ]
    short_length = fix_frequencies(model, limits)
    call = Call(model, inputs)
    with call.inference(), whole_attention(model), indexed_experts(), plain_masks(limits):
        stage("tracing")
        traced = trace(call, axes, lambda tensors: _logits(call, tensors))
        limits += _most_tokens(call, traced, axes)
        traced.unknown = {n for n, (_, own) in traced.constants.items() if own.data_ptr() in empty}
        stage("translating")
        with written_attention():
            ports, outputs, effects = translate(traced, axes, name)
    required = {f"tokens <= {min(limits)}": f"max(tokens-{min(limits)},0)"} if limits else {}
    return GraphFile(name, ports, outputs, required, effects), short_length


def write_step_model(source: Path, target: Path, dtype: object) -> None:
    config = read_config(source)
    if (target / "config.json").exists():
        raise misuse(f"{target} is a model's own folder; give the export another")
    stage("building the model")
    with torch.random.fork_rng([]):
        model, stored = load(source, config, dtype)
        file, short_length = _graph_file(model, set(stored))

    sources = {name: stored.get(own.data_ptr()) for name, own in file.weights.items()}
    description = {
        "format": 1,
        "checkpoint": str(source),
        "short_length": short_length,
        "weights": {
            name: [piece.as_json() for piece in own.pieces]
            for name, own in sources.items()
            if own is not None
        },
    }
    computed = {name: own for name, own in file.weights.items() if sources[name] is None}
    graph = file.text()
    stage("checking the caches")
    _core.check_paging(Context("cpu")._core, graph, short_length)
    stage("writing")
    try:
        write_folder(
            target, {WEIGHTS: computed, STEP_MODEL: json.dumps(description) + "\n", GRAPH: graph}
        )
    except OSError as error:
        raise Error("io", f"cannot write the export to {target}: {error}") from error
