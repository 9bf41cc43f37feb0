"""Building a transformers model whose weights hold no data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.utils import logging

from ..._error import Error
from .._errors import Unsupported, misuse, refusal, some, summary
from .stored import Stored, read_checkpoint

_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
#: The kinds of layer whose cache is keys and values.
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "attention"}
#: transformers makes up what a checkpoint lacks. More elements than this mean a wrong checkpoint.
_MOST_MISSING = 1 << 26


def read_config(folder: Path) -> Any:
    if not (folder / "config.json").is_file():
        raise Error("io", f"{folder} is not a folder with a config.json; download the model first")
    try:
        config = transformers.AutoConfig.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:
        raise Error("format", f"transformers cannot read {folder}: {summary(error)}") from error
    text = config.get_text_config(decoder=True)
    for own in (config, text):  # The library reads it, and transformers gets plain weights.
        vars(own).pop("quantization_config", None)
    if others := sorted(set(getattr(text, "layer_types", None) or ()) - _ATTENTION_LAYERS):
        raise refusal(
            f"{config.model_type} has layers of the kinds {some(others)}, which need another cache "
            "than keys and values"
        )
    return config


def _class_of(config: Any) -> Any:
    tables = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING]
    if config.is_encoder_decoder:
        tables = [
            transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
            transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
        ]
    for table in (*tables, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING):
        if type(config) in table:
            return table[type(config)]
    raise refusal(f"{config.model_type} does not generate text; give such a model to `export`")


def _dtype_of(given: object, config: Any) -> torch.dtype | None:
    """Without one in the config, transformers takes the checkpoint's."""
    if given is None:
        return config.dtype if config.dtype in _DTYPES.values() else None
    for name, dtype in _DTYPES.items():
        if given in (name, dtype, str(dtype).removeprefix("torch.")):
            return dtype
    raise misuse(f"the dtype is {given!r}, but must be f32, f16 or bf16")


@contextmanager
def _loading(kind: Any, folder: Path) -> Iterator[None]:
    """Quietly, on this thread, and without making up a whole model."""
    make_up = kind._move_missing_keys_from_meta_to_device

    def make_up_little(model: Any, names: set[str], *others: Any) -> None:
        missing = sorted(names - model.all_tied_weights_keys.keys())
        if sum(model.get_parameter_or_buffer(own).numel() for own in missing) > _MOST_MISSING:
            raise _lack(folder, missing)
        make_up(model, names, *others)

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with (
            patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),
            patch.object(kind, "_move_missing_keys_from_meta_to_device", make_up_little),
        ):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _lack(folder: Path, names: list[str]) -> Error:
    return Error(
        "format", f"{folder}: the checkpoint does not have {some(names)} as its config does"
    )


def load(folder: Path, config: Any, dtype: object) -> tuple[Any, dict[int, Stored]]:
    """The model, and what each of its empty tensors stands for, by the address of its storage."""
    kind = _class_of(config)
    dtype = _dtype_of(dtype, config)
    if kind.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    tensors = read_checkpoint(folder)
    try:
        with _loading(kind, folder):
            if tensors is None:
                with torch.device("meta"):
                    sketch = kind._from_config(config)
                tensors = {
                    name: Stored.named(name, own.shape, own.dtype)
                    for name, own in sketch.state_dict().items()
                    if name not in sketch.all_tied_weights_keys
                }
            model, report = kind.from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                dtype=dtype or "auto",
                attn_implementation="eager",
                experts_implementation="eager",
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except Error:
        raise
    except Unsupported as error:
        raise refusal(f"{kind.__name__} computes on its weights as it loads: {error}") from error
    except Exception as error:
        raise refusal(f"transformers cannot build {kind.__name__}: {summary(error)}") from error
    if wrong := [*report["missing_keys"], *(own[0] for own in report["mismatched_keys"])]:
        raise _lack(folder, sorted(wrong))
    _turn_experts(model)
    return model, _empty_weights(model)


def _turn_experts(model: torch.nn.Module) -> None:
    """Experts that transformers has transposed go back, so that they can stay quantised."""
    module: Any
    for module in model.modules():
        if getattr(module, "is_transposed", False):
            turned = {name: own.mT for name, own in module._parameters.items() if own.dim() == 3}
            if all(isinstance(own.pieces[0].as_json(), str) for own in turned.values()):
                module._parameters.update(turned)
                module.is_transposed = False


def _empty_weights(model: torch.nn.Module) -> dict[int, Stored]:
    """Replaces each `Stored` with a plain tensor of one repeated element, which can be traced."""
    sources: dict[int, Stored] = {}
    replacements: dict[int, Any] = {}
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            for name, stored in table.items():
                if not isinstance(stored, Stored):
                    continue
                if id(stored) not in replacements:
                    empty = torch.zeros((), dtype=stored.dtype).expand(stored.shape)
                    sources[empty.data_ptr()] = stored
                    is_parameter = table is module._parameters
                    replacements[id(stored)] = (
                        torch.nn.Parameter(empty, False) if is_parameter else empty
                    )
                table[name] = replacements[id(stored)]
    return sources
