"""Installs the package as a user would, and uses it away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import opsrunner
import pytest
from tutorial import follow_tutorial
from working_tree import ROOT, commit_copy

# Nothing but the installed package may be found.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

USE = """
import sys, opsrunner
assert opsrunner.__file__.startswith(sys.prefix), opsrunner.__file__
context = opsrunner.Context()
graph = opsrunner.Graph()
graph.output("y", graph.add("add", [graph.input("x", "f32", ["n"]), 1.5]))
opsrunner.save_graph("graph.json", graph)
x = context.zeros("f32", [2])
opsrunner.save_safetensors("in.safetensors", {"x": x})
opsrunner.save_safetensors("python.safetensors", opsrunner.OpsRunner(context, graph).run([x]))
print(opsrunner.__version__)
"""
COMPILE = """
import sys, torch
x = torch.arange(3.0)
compiled = torch.compile(lambda x: x.sin() + 1, backend="opsrunner")
torch.testing.assert_close(compiled(x), x.sin() + 1)
assert sys.modules["opsrunner"].__file__.startswith(sys.prefix)
"""


def run(*command, cwd=None, **variables):
    environment = ENVIRONMENT | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pip_build(python, verb, *arguments):
    """Builds for the CPU with this environment's build tools, so that no index is needed.

    The compiler cache has seen it all, given a build folder as deep, the same compiler and flags.
    """
    cache = Path(os.environ.get("RUNNER_BUILD_DIR", ROOT / "build"), "CMakeCache.txt").read_text()
    same = re.findall(r"(?m)^(CMAKE_CXX_COMPILER|OPSRUNNER_WERROR):\w+(=.*)$", cache)
    settings = [f"cmake.define.{name}{value}" for name, value in same]
    settings += ["cmake.define.OPSRUNNER_CUDA=OFF", "build-dir=build-wheel"]
    options = ["--no-build-isolation", "--no-index", "--no-cache-dir"]
    options += [f"--config-settings={setting}" for setting in settings]
    run(python, "-m", "pip", verb, *options, *arguments, PYTHONPATH=sysconfig.get_path("purelib"))


@pytest.fixture
def checkout(tmp_path):
    return commit_copy(tmp_path / "checkout")


def check_use(environment, folder):
    assert run(environment / "bin/python", "-c", USE, cwd=folder).strip() == opsrunner.__version__
    command = environment / "bin/opsrunner"
    run(
        command, "run", "graph.json", "--inputs=in.safetensors", "--out=cli.safetensors", cwd=folder
    )
    for name in ("python", "cli"):
        saved = opsrunner.load_safetensors(opsrunner.Context("cpu"), folder / f"{name}.safetensors")
        assert np.asarray(saved["y"]).tolist() == [1.5, 1.5]
    assert subprocess.run([command, "run", "absent"], capture_output=True).returncode == 2


def test_a_wheel_works_in_a_new_environment(checkout, tmp_path):
    pip_build(sys.executable, "wheel", "--wheel-dir", tmp_path, checkout)
    shutil.rmtree(checkout)
    (wheel,) = tmp_path.glob(f"opsrunner-{opsrunner.__version__}-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"opsrunner/py.typed", "opsrunner/_core.pyi"} <= set(names)
    assert all(name.startswith("opsrunner") for name in names)

    run(sys.executable, "-m", "venv", tmp_path / "new")
    run(tmp_path / "new/bin/pip", "install", "--no-index", wheel)
    check_use(tmp_path / "new", tmp_path)
    # PyTorch comes from this environment.
    variables = ENVIRONMENT | {"PYTHONPATH": sysconfig.get_path("purelib")}
    variables["PATH"] = f"{tmp_path / 'new/bin'}:{variables['PATH']}"
    follow_tutorial(tmp_path / "tutorial", variables)
    run(
        tmp_path / "new/bin/python",
        "-c",
        COMPILE,
        cwd=tmp_path,
        PYTHONPATH=sysconfig.get_path("purelib"),
    )


def test_a_git_url_installs_into_a_new_environment(checkout, tmp_path):
    new = tmp_path / "new"
    run(sys.executable, "-m", "venv", "--without-pip", new)
    pip_build(new / "bin/python", "install", f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    check_use(new, tmp_path)
