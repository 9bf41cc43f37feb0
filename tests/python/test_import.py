"""What importing the package does, and what its types promise."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from opsrunner import _core


def in_new_process(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_no_array_library_is_imported():
    modules = in_new_process("import sys\nfrom opsrunner import *\nContext()\nprint(*sys.modules)")
    assert "opsrunner.models" in modules
    assert not {"torch", "numpy", "jax", "cupy"} & set(modules)


def test_the_stub_declares_what_the_module_has():
    def declared(node):
        names = (getattr(item, "target", item) for item in node.body)
        names = (getattr(item, "name", None) or getattr(item, "id", "_") for item in names)
        return {name for name in names if not name.startswith("_")}

    def present(scope):
        return {name for name in vars(scope) if not name.startswith("_")}

    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    assert declared(stub) == present(_core)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node) == present(getattr(_core, node.name))


@pytest.mark.skipif(not _core.cuda_version, reason="needs a build with CUDA")
def test_a_library_asked_for_by_name_is_then_the_one_that_pytorch_came_with(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64", prepend=":")
    files = in_new_process("""
import ctypes
from opsrunner._libraries import load_pip_libraries
load_pip_libraries()
ctypes.CDLL("libcudnn.so.9").cudnnOpsVersionCheck()
import torch
torch.backends.cudnn.version()  # Raises if cuDNN is older than it was built for.
print(*{line.split()[-1] for line in open("/proc/self/maps")})
""")
    for name in ("libcudnn.so", "libcudnn_ops.so", "libcublasLt.so", "libnvrtc.so", "libcurand.so"):
        (file,) = (file for file in files if name in file)
        assert "/nvidia/" in file
