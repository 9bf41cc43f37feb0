"""Checks on the numbers and ids that generation takes."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import SupportsIndex

from ._error import Error


def integer(name: str, value: object, end: int = 2**63) -> int:
    if not isinstance(value, Integral) or not -(2**63) <= int(value) < end:
        raise Error("argument", f"{name} must be an integer of 64 bits, not {value!r}")
    return int(value)


def real(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise Error("argument", f"{name} must be a number, not {value!r}")
    return float(value)


def token_ids(name: str, ids: Iterable[SupportsIndex]) -> list[int]:
    try:
        given = list(ids)
        if isinstance(ids, bytes | bytearray) or any(
            "bool" in str(getattr(own, "dtype", type(own))) for own in given[:1]
        ):
            raise Error("argument", f"{name} must be a list of token ids, not bytes or bools")
        return [integer(f"each id of {name}", own.__index__()) for own in given]
    except (AttributeError, TypeError):
        raise Error("argument", f"{name} must be a list of token ids") from None


def sampling(
    temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
) -> tuple[float, int, float, int | None]:
    """Any of the last three implies a temperature of 1."""
    if temperature is None:
        temperature = 0 if top_k is top_p is seed is None else 1
    return (
        real("temperature", temperature),
        integer("top_k", 0 if top_k is None else top_k),
        real("top_p", 1 if top_p is None else top_p),
        None if seed is None else integer("seed", seed, end=2**64) % 2**64,
    )
