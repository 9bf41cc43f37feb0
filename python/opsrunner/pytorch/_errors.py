"""How an export fails."""

from .._error import Error


class Unsupported(Exception):
    """A case that has no translation. All of a module's are collected into one Error."""


def refusal(message: str) -> Error:
    return Error("unsupported", message)


def misuse(message: str) -> Error:
    return Error("argument", message)
