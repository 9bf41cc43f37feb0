"""One process serves both opsrunner and PyTorch, whichever uses cuDNN and cuBLAS first."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
import numpy as np

random = np.random.default_rng(0)
image, filters, matrix = (
    random.integers(-1, 2, shape).astype("f") for shape in ((2, 16, 8, 8), (16, 16, 1, 1), (8, 8))
)
expected = np.einsum("nchw,kc->nkhw", image, filters[:, :, 0, 0]) @ matrix.T


def with_opsrunner():
    import opsrunner

    force = {"conv2d": "cudnn.conv", "linear": "cublaslt.matmul"}
    context = opsrunner.Context("cuda", force=force, fuse=False)
    graph = opsrunner.Graph()
    x = graph.input("x", "f16", image.shape)
    y = graph.add("conv2d", [x, graph.constant("filters", filters.astype("e"))])
    graph.output("y", graph.add("linear", [y, graph.constant("matrix", matrix.astype("e"))]))
    result = opsrunner.OpsRunner(context, graph).run([image.astype("e")])["y"]
    launches = context.statistics()["launches"]
    assert set(force.values()) <= set(launches), launches
    return result


def with_torch():
    import torch
    from torch.nn.functional import conv2d, linear

    x, weight, last = (torch.from_numpy(a.astype("e")).cuda() for a in (image, filters, matrix))
    assert torch.backends.cudnn.is_acceptable(x)
    return linear(conv2d(x, weight), last).cpu().numpy()


for name in sys.argv[1:] * 2:
    np.testing.assert_array_equal(globals()["with_" + name](), expected, err_msg=name)
print(*{line.split()[-1] for line in open("/proc/self/maps")})
"""


@pytest.mark.parametrize("order", ["opsrunner torch", "torch opsrunner"])
def test_both_run_on_one_copy_of_each_library(gpu, order):
    command = [sys.executable, "-c", PROGRAM, *order.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    files = [Path(name) for name in result.stdout.split()]
    for library in ("libcudnn", "libcublas"):
        folders = {file.parent for file in files if file.name.startswith(library)}
        assert len(folders) == 1, folders
