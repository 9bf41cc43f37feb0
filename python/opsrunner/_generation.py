"""A request that an engine has taken."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from . import _core
from ._error import Error
from ._text import Text


class Token(NamedTuple):
    """The log-probabilities are there on request. They are the model's own, before any penalty."""

    id: int
    logprob: float | None
    top_logprobs: list[tuple[int, float]]


class Generation:
    """Iterating gives its tokens from the first on, as they come. Any thread may use it.

    Whatever waits for it raises the error that made it fail. Dropping it does not cancel it.
    """

    def __init__(
        self,
        core: _core.Generation,
        engine: object,
        text: Text,
        before: list[int],
        hook_errors: list[BaseException],
    ) -> None:
        self._core, self._text, self._before, self._hook_errors = core, text, before, hook_errors
        self._engine = engine  # It would cancel the request if it were collected.
        self._tokens: list[Token] = []
        self._reading = threading.Lock()

    def _has_token(self, index: int) -> bool:
        if index < len(self._tokens):
            return True
        with self._reading:
            try:
                if index >= len(self._tokens) and (token := self._core.next()):
                    self._tokens.append(Token(*token))
            except Error:
                if self._hook_errors:
                    raise self._hook_errors[0] from None
                raise
        return index < len(self._tokens)

    def __iter__(self) -> Iterator[Token]:
        index = 0
        while self._has_token(index):
            yield self._tokens[index]
            index += 1

    def wait(self) -> list[int]:
        """All new ids, with the one that stopped the request."""
        return [token.id for token in self]

    def text(self) -> str:
        """Waits for the end, and gives the new ids as text, without special tokens."""
        return self._text.decode(self._before, self.wait())

    def stream_text(self) -> Iterator[str]:
        """Gives the new text in pieces, as it comes."""
        return self._text.pieces(self._before, (token.id for token in self))

    def so_far(self) -> list[Token]:
        """The tokens that have come. It does not wait."""
        while self._reading.acquire(blocking=False):
            try:
                if not self._core.ready(0) or not (token := self._core.next()):
                    break
                self._tokens.append(Token(*token))
            except Error:  # `finish` tells of it.
                break
            finally:
                self._reading.release()
        return list(self._tokens)

    def cancel(self) -> None:
        """The request ends within two steps, and keeps the tokens that it has by then."""
        self._core.cancel()

    @property
    def finish(self) -> str:
        """One of "running", "stop", "length", "cancelled" and "failed"."""
        return self._core.finish()

    @property
    def seed(self) -> int:
        """The seed that repeats its draws."""
        return self._core.seed()
