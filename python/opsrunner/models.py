"""Models from Hugging Face folders, which docs/guides/models.md describes.

Each is loaded in its config's dtype unless another is given. `quantization` is "none", "fp8",
"int8" or "int4". A model's graphs share its weights.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from . import _core
from ._arguments import integer, sampling
from ._context import Context, PathLike
from ._error import Error
from ._graph import Graph, wrap_graph
from ._progress import progress
from ._tensor import optional_dtype_name

__all__ = ["Bert", "Exported", "Llama", "ResNet"]


def _format(quantization: object) -> str:
    return "none" if quantization is None else str(quantization)


class Llama:
    """Llama 2, Llama 3, Mistral, SmolLM2 or Qwen2."""

    def __init__(
        self,
        context: Context,
        folder: PathLike,
        dtype: object = None,
        quantization: str | None = None,
    ) -> None:
        with progress(f"loading {folder}", context):
            self._core = _core.Llama(
                context._core, folder, optional_dtype_name(dtype), _format(quantization)
            )
        self._context = context
        #: The folder of the weights and the tokenizer.
        self.checkpoint = Path(folder).absolute()

    def graph(self, *, attention_mask: bool = False) -> Graph:
        """Without a cache: `input_ids` [batch, tokens] to `logits`."""
        return wrap_graph(self._core.graph(attention_mask))

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int = 32,
        *,
        stop_at_eos: bool = True,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        logit_rules: bool = True,
        on_token: Callable[[int, int], bool | None] | None = None,
    ) -> list[list[int]]:
        """Continues each prompt, and returns the new ids, with the one that ended a sequence.

        It is greedy at temperature 0, which is the default unless `top_k`, `top_p` or `seed` is
        given; then that is 1. `on_token(sequence, id)` is told each new id at once, and may return
        False to end that sequence. With `logit_rules`, the penalties and bans of the folder's
        generation config apply, such as its `repetition_penalty`.
        """

        def tell(sequence: int, token: int) -> bool:
            answer = None if on_token is None else on_token(sequence, token)
            return answer is None or bool(answer)

        try:
            ids = [[token.__index__() for token in prompt] for prompt in prompts]
        except (AttributeError, TypeError):
            raise Error("argument", "give a list of prompts, each a list of token ids") from None
        temperature, top_k, top_p, seed = sampling(temperature, top_k, top_p, seed)
        return self._core.generate(
            ids,
            integer("max_new_tokens", max_new_tokens),
            bool(stop_at_eos),
            temperature,
            top_k,
            top_p,
            seed or 0,
            bool(logit_rules),
            tell,
        )


class Exported:
    """A folder that `export_pretrained` or `opsrunner export` has made."""

    def __init__(
        self,
        context: Context,
        folder: PathLike,
        dtype: object = None,
        quantization: str | None = None,
    ) -> None:
        with progress(f"loading {folder}", context):
            self._core = _core.Exported(
                context._core, folder, optional_dtype_name(dtype), _format(quantization)
            )
        self._context = context
        #: The folder of the weights and the tokenizer.
        self.checkpoint = _core.Exported.checkpoint_of(folder).absolute()

    def graph(self) -> Graph:
        """Without a cache: `input_ids` [batch, tokens], and any encoder's input, to `logits`."""
        return wrap_graph(self._core.graph())

    def step_graph(self) -> Graph:
        """The step over paged caches that an `Engine` runs."""
        return wrap_graph(self._core.step_model().step)


class Bert:
    """A BERT encoder, without a pooler or a task's head."""

    def __init__(
        self,
        context: Context,
        folder: PathLike,
        dtype: object = None,
        quantization: str | None = None,
    ) -> None:
        with progress(f"loading {folder}", context):
            self._core = _core.Bert(
                context._core, folder, optional_dtype_name(dtype), _format(quantization)
            )

    def graph(self, *, attention_mask: bool = False, token_type_ids: bool = False) -> Graph:
        """`input_ids` [batch, tokens], and each input that is asked for, to `last_hidden_state`."""
        return wrap_graph(self._core.graph(attention_mask, token_type_ids))


class ResNet:
    """A ResNet classifier."""

    def __init__(self, context: Context, folder: PathLike, dtype: object = None) -> None:
        with progress(f"loading {folder}", context):
            self._core = _core.ResNet(context._core, folder, optional_dtype_name(dtype))

    def graph(self) -> Graph:
        """`pixel_values` [batch, channels, height, width] to `logits`."""
        return wrap_graph(self._core.graph())
