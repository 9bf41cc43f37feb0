"""Prefers the NVIDIA libraries that pip has installed to the system's.

A process can hold only one library of a name. PyTorch is built for those of the `nvidia` packages,
and fails on an older cuDNN that was loaded before it.
"""

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path

from . import _core

_CUDNN = "libcudnn.so.9"


def pip_libraries() -> dict[str, Path]:
    """The files by soname, in the order in which to load them."""
    major = _core.cuda_version.partition(".")[0]
    if not major:
        return {}
    wanted = [
        ("cuda_runtime", f"libcudart.so.{major}"),  # cudnn-frontend opens it.
        ("cublas", f"libcublasLt.so.{major}"),
        # NVRTC opens this by name, and does not look beside itself.
        ("cuda_nvrtc", f"libnvrtc-builtins.so.{major}.*"),
        ("cuda_nvrtc", f"libnvrtc.so.{major}"),
        ("curand", "libcurand.so.10"),
        ("nccl", "libnccl.so.2"),
        ("cudnn", _CUDNN),
    ]
    roots = [Path(folder, "nvidia").absolute() for folder in sys.path]
    found = {}
    for package, pattern in wanted:
        # From CUDA 13 on, most of them share a folder.
        folders = [root / name / "lib" for root in roots for name in (f"cu{major}", package)]
        if file := next((file for folder in folders for file in folder.glob(pattern)), None):
            found[file.name] = file
    return found


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _load(file: Path) -> None:
    # A damaged one is passed over. If there is no other, its first use says so.
    if not _is_loaded(file.name):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(file))


@functools.cache
def load_pip_libraries() -> None:
    """Loads those of which the process has no copy yet. The C++ library then finds them by name."""
    for soname, file in pip_libraries().items():
        _load(file)
        if soname == _CUDNN and _is_loaded(str(file)):
            # It opens its parts by name, and would take another version's from LD_LIBRARY_PATH.
            # The first two are those that the others are linked to.
            for pattern in ("graph", "ops", "*"):
                for part in sorted(file.parent.glob(f"libcudnn_{pattern}.so.9")):
                    _load(part)
