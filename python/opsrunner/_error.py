"""The one exception type."""


def as_text(message: str, kept: str = "\n") -> str:
    """Spells out what would act on a terminal, since a message may quote names from a file."""
    return "".join(
        letter if letter.isprintable() or letter in kept else ascii(letter)[1:-1]
        for letter in message
    )


class Error(RuntimeError):
    """A failure, which leaves its objects usable.

    `code` names its kind, such as "argument", "shape", "io" or "data". runner/error.h lists them.
    """

    __module__ = "opsrunner"

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, as_text(message))
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])
