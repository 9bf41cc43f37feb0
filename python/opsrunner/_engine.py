"""Continuous batching, which docs/guides/serving.md describes."""

import atexit
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeAlias, TypeVar

from . import _core
from ._arguments import integer, real, sampling, token_ids
from ._error import Error
from ._generation import Generation
from ._kinds import finished
from ._progress import progress
from ._tensor import Array
from ._text import Chat, Text
from .models import Exported, Llama

Mask: TypeAlias = Callable[[list[int]], Iterable[int] | bytes | None]
P = ParamSpec("P")
R = TypeVar("R")

_engines: weakref.WeakSet["Engine"] = weakref.WeakSet()


@atexit.register
def _close_engines() -> None:
    """Their threads must not call hooks once the interpreter has begun to shut down."""
    for engine in list(_engines):
        with suppress(Error):
            engine.close()


def _noting(errors: list[BaseException], hook: Callable[P, R]) -> Callable[P, R]:
    """The engine gets an Error, and those who wait get what the hook has raised."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return hook(*args, **kwargs)
        except BaseException as error:
            errors.append(error)
            raise

    return call


def _allowed(answer: Iterable[int] | bytes | None) -> bytes | list[int] | None:
    if answer is None:
        return None
    if isinstance(answer, bytes | bytearray | memoryview):
        return bytes(answer)
    return token_ids("the mask's result", answer)


class Engine:
    """Serves requests from any thread in shared steps, on a thread and streams of its own.

    Args:
        max_batch: The requests that run at once.
        step_tokens: The tokens of one step. Longer prompts are cut into chunks.
        cache_tokens: What the KV caches hold for all requests together.
        max_waiting: With so many in the queue, `submit` raises an Error with the code "limit".
        fp8_cache: Whether keys and values are stored in fp8, with one byte for each element.
        tokenizer: One of transformers, in place of the checkpoint's own.
    """

    def __init__(
        self,
        model: Exported | Llama,
        *,
        max_batch: int = 64,
        step_tokens: int = 2048,
        cache_tokens: int = 32768,
        page_size: int = 16,
        max_waiting: int = 4096,
        reuse_prefixes: bool = True,
        fp8_cache: bool = False,
        tokenizer: Any = None,
    ) -> None:
        if not isinstance(model, Exported | Llama):
            raise Error("argument", "the model must be a models.Exported or a models.Llama")
        step_model = model._core.step_model()
        if fp8_cache:
            step_model = step_model.with_fp8_caches()
        self._encoder = step_model.encoder.inputs()[0] if step_model.encoder else None
        self._text = Text(model.checkpoint, tokenizer)
        # Most weights of an export reach the device only now.
        with progress("starting the engine", model._context):
            self._core = _core.Engine(
                step_model,
                integer("max_batch", max_batch),
                integer("step_tokens", step_tokens),
                integer("cache_tokens", cache_tokens),
                integer("page_size", page_size),
                integer("max_waiting", max_waiting),
                bool(reuse_prefixes),
            )
        _engines.add(self)

    def submit(
        self,
        prompt: str | Chat | Sequence[int] = (),
        max_new_tokens: int = 32,
        *,
        encoder_input: Array | Sequence[int] | None = None,
        stop_ids: Sequence[int] = (),
        stop_at_eos: bool = True,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        logit_rules: bool = True,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        logprobs: int | None = None,
        mask: Mask | None = None,
        on_update: Callable[[], object] | None = None,
    ) -> Generation:
        """Checks a request and queues it.

        Args:
            prompt: Text, a chat as a list of messages, or ids. An encoder of text gets the text.
            temperature: It is 0, which is greedy, unless `top_k`, `top_p` or `seed` is given.
            seed: A fresh one is taken if it is left out.
            logit_rules: Whether the penalties and bans of the generation config apply.
            logprobs: Asks for each token's log-probability, and those of so many likeliest ids.
            mask: Gets all ids so far before each token. It gives the ids that may come next, or
                bytes with a bit for each id, lowest first, or None to allow all.
            on_update: Called after each token and at the end. Like `mask`, it runs on the engine's
                thread, and must not wait for the engine.
        """
        request, before = _core.Request(), []
        is_chat = isinstance(prompt, Sequence) and prompt and isinstance(prompt[0], Mapping)
        given: Any = prompt
        if not isinstance(prompt, str) and not is_chat:
            request.prompt = token_ids("the prompt", given)
        elif self._encoder and self._encoder[1] == "i64" and encoder_input is None:
            encoder_input = self._text.encode(given)
        else:
            request.prompt = self._text.encode(given, is_whole=not self._encoder)
        if not is_chat:
            before = request.prompt
        if isinstance(encoder_input, Sequence):
            request.set_encoder_ids(token_ids("encoder_input", encoder_input))
        elif encoder_input is not None:
            request.encoder_input = finished(encoder_input, "encoder_input")

        request.max_new_tokens = integer("max_new_tokens", max_new_tokens)
        request.stop_ids = token_ids("stop_ids", stop_ids)
        request.stop_at_eos = bool(stop_at_eos)
        request.temperature, request.top_k, request.top_p, seed = sampling(
            temperature, top_k, top_p, seed
        )
        if seed is not None:
            request.seed = seed
        if not logit_rules:
            request.drop_logit_rules()
        if repetition_penalty is not None:
            request.repetition_penalty = real("repetition_penalty", repetition_penalty)
        request.presence_penalty = real("presence_penalty", presence_penalty)
        request.frequency_penalty = real("frequency_penalty", frequency_penalty)
        if logprobs is not None:
            request.logprobs = integer("logprobs", logprobs)

        errors: list[BaseException] = []
        if mask is not None:
            request.set_mask(_noting(errors, lambda ids: _allowed(mask(ids))))
        if on_update is not None:
            request.set_on_update(_noting(errors, on_update))
        return Generation(self._core.submit(request), self, self._text, before, errors)

    def transcribe(
        self,
        audio: Array,
        sampling_rate: int,
        language: str | None = None,
        task: str = "transcribe",
        max_new_tokens: int = 1024,
        **settings: Any,
    ) -> Generation:
        """Submits one channel of speech to a model such as Whisper, with the settings of `submit`.

        `language` is a code such as "en". Without one, it waits until the model has detected it.
        """
        extractor, config = self._text.feature_extractor, self._text.generation_config()
        longest = getattr(extractor, "n_samples", None)
        import numpy  # transformers has it.

        samples = numpy.asarray(audio)
        if samples.dtype.kind != "f":
            raise Error("dtype", f"the audio is {samples.dtype}, but must be floats from -1 to 1")
        shape = samples.shape
        if len(shape) != 1 or (longest and shape[0] > longest):
            limit = f" of at most {longest} samples" if longest else ""
            raise Error("shape", f"the audio is {list(shape)}, but must be one channel{limit}")
        if sampling_rate != extractor.sampling_rate:
            raise Error("argument", f"the model takes audio at {extractor.sampling_rate} Hz")
        features = extractor(samples, sampling_rate=sampling_rate, return_tensors="np")
        features = features[extractor.model_input_names[0]]

        prompt = []
        if "no_timestamps_token_id" in config:
            prompt = [config["decoder_start_token_id"], config["no_timestamps_token_id"]]
        if languages := config.get("lang_to_id"):
            ids = languages.values()
            if language is not None:
                ids = [languages[key] for key in [f"<|{language}|>"] if key in languages]
            if not ids or task not in config["task_to_id"]:
                raise Error(
                    "argument", f"the model lacks the language {language} or the task {task}"
                )
            if len(ids) > 1:
                ids = self.submit(
                    prompt[:1], 1, encoder_input=features, logit_rules=False, mask=lambda _: ids
                ).wait()
            prompt[1:1] = [*ids, config["task_to_id"][task]]
        return self.submit(prompt, max_new_tokens, encoder_input=features, **settings)

    def statistics(self) -> dict[str, int]:
        """The requests, pages, steps and tokens, named as in C++."""
        return self._core.statistics()

    def close(self) -> None:
        """Cancels the requests that are left, and ends the engine's thread."""
        self._core.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
