import os
import warnings
from pathlib import Path

import pytest

# Before anything imports JAX, which would take most of a GPU that other processes share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def cpu():
    import opsrunner

    return opsrunner.Context("cpu")


@pytest.fixture
def gpu():
    import opsrunner

    context = opsrunner.Context()
    if context.device == "cpu":
        pytest.skip("needs a GPU")
    return context


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """For `torch.compile`, with nothing compiled yet, no gradients and no stepping aside."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "opsrunner cannot trace")
        yield request.getfixturevalue(request.param).device


@pytest.fixture
def checkpoint():
    """Gives the folder of a checkpoint that `make test` downloads, such as "resnet-50"."""

    def find(name, file="model.safetensors"):
        folder = ROOT / ".deps" / "models" / name
        if not (folder / file).exists():
            pytest.skip(f"{name} has not been downloaded")
        return folder

    return find
