"""Builds programs outside the checkout, from the recipes in the docs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SMALLEST = ROOT / "examples/mlp.cpp"


def run(*command, cwd=None):
    # Nothing may lead a program to the libraries but the package itself.
    env = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    done = subprocess.run(
        command, cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-6000:]}"
    return done.stdout


def code_blocks(page, language):
    """Each block's first line number and text."""
    text = page.read_text()
    return [
        (text.count("\n", 0, block.start(1)) + 1, block[1])
        for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    ]


def recipe(word):
    blocks = code_blocks(ROOT / "docs/guides/installing.md", "cmake")
    (found,) = [code for _, code in blocks if word in code]
    return found


def configure(folder, lists, main, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "CMakeLists.txt").write_text(lists)
    shutil.copy(main, folder / "main.cpp")
    run("cmake", "-GNinja", "-S", folder, "-B", folder / "build", *flags)
    return folder / "build"


def build_and_run(build):
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    return run(build / "service")
