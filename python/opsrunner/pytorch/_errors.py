"""How an export fails."""

from collections.abc import Iterable

from .._error import Error


class Unsupported(Exception):
    """A case that has no translation. All of a module's are collected into one Error."""


def refusal(message: str) -> Error:
    return Error("unsupported", message)


def misuse(message: str) -> Error:
    return Error("argument", message)


def summary(error: BaseException) -> str:
    """The first line of another library's error, some of which take pages."""
    line = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
    return line if len(line) <= 300 else f"{line[:300]}…"


def some(names: Iterable[str]) -> str:
    """A list of at most five names."""
    every = list(names)
    return ", ".join(every[:5]) + (f" and {len(every) - 5} more" if len(every) > 5 else "")
