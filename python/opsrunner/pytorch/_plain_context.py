"""The context that the exporter and the backend use for their own ends."""

import os

from .._context import Context


def plain_context(fuse: bool = True, device: str = "cpu") -> Context:
    """The environment's settings, such as dumps and forced kernels, are for the user's own runs."""
    hidden = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("OPSRUNNER_")}
    try:
        return Context(device, fuse=fuse)
    finally:
        os.environ.update(hidden)
