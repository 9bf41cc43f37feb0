"""The one exception type."""


class Error(RuntimeError):
    """A failure, which leaves its objects usable.

    `code` is its kind, as in C++: "argument", "graph", "shape", "dtype", "unsupported", "limit",
    "io", "format", "library", "device", "memory", "data", "internal" or "probe".
    """

    __module__ = "opsrunner"

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])
