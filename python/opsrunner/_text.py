"""Text and chats in and out, through the tokenizers of Hugging Face's transformers."""

import importlib.util
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from ._error import Error

Chat: TypeAlias = Sequence[Mapping[str, Any]]

#: transformers makes an empty tokenizer for a folder that has none of these.
_VOCABULARIES = ("tokenizer*", "vocab*", "*.model", "*.tiktoken", "tekken.json")


class Text:
    """A checkpoint's tokenizer, which is loaded when it is first needed."""

    def __init__(self, checkpoint: Path, tokenizer: Any = None) -> None:
        self._checkpoint, self._given = checkpoint, tokenizer

    def _load(self, loader: str, files: Iterable[str], what: str) -> Any:
        if importlib.util.find_spec("transformers") is None:
            raise Error("library", "text needs transformers: pip install 'opsrunner[text]'")
        import transformers

        if not any(any(self._checkpoint.glob(pattern)) for pattern in files):
            raise Error("io", f"{self._checkpoint} has no {what}")
        try:
            return getattr(transformers, loader).from_pretrained(
                self._checkpoint, local_files_only=True, trust_remote_code=False
            )
        except Exception as error:
            raise Error("io", f"cannot load the {what} of {self._checkpoint}: {error}") from error

    @cached_property
    def tokenizer(self) -> Any:
        if self._given is not None:
            return self._given
        return self._load("AutoTokenizer", _VOCABULARIES, "tokenizer")

    @cached_property
    def feature_extractor(self) -> Any:
        return self._load("AutoFeatureExtractor", ["*processor_config.json"], "feature extractor")

    def generation_config(self) -> dict[str, Any]:
        path = self._checkpoint / "generation_config.json"
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def encode(self, prompt: str | Chat, is_whole: bool = True) -> list[int]:
        """Only a whole text gets the special tokens around it."""
        tokenizer = self.tokenizer
        try:
            if isinstance(prompt, str):
                return list(tokenizer(prompt, add_special_tokens=is_whole)["input_ids"])
            return list(
                tokenizer.apply_chat_template(
                    list(prompt), add_generation_prompt=True, return_dict=False
                )
            )
        except Exception as error:  # A template raises what it likes.
            raise Error("argument", f"the prompt cannot be tokenised: {error}") from error

    def decode(self, before: list[int], ids: list[int]) -> str:
        """What `ids` add to the text of `before`, which may end within a character."""
        start, whole = (
            self.tokenizer.decode(own, skip_special_tokens=True) for own in (before, before + ids)
        )
        return str(whole[len(os.path.commonprefix([start, whole])) :])

    def pieces(self, before: list[int], ids: Iterable[int]) -> Iterator[str]:
        """The same as the ids come. A character of several tokens waits for the last of them."""
        waiting: list[int] = []
        for token in ids:
            waiting.append(token)
            piece = self.decode(before, waiting)
            if piece and not piece.endswith("\ufffd"):
                yield piece
                # A piece that completes a character is no text by itself.
                is_text = "\ufffd" not in self.decode([], waiting)
                before, waiting = waiting if is_text else before + waiting, []
        if waiting and (rest := self.decode(before, waiting)):
            yield rest
