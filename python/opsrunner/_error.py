"""The one exception type."""


class Error(RuntimeError):
    """A failure, which leaves its objects usable.

    `code` names its kind, such as "argument", "shape", "io" or "data". runner/error.h lists them.
    """

    __module__ = "opsrunner"

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])
