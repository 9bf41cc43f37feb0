import os
from pathlib import Path

import pytest
from consumers import ROOT, run


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("RUNNER_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def prefix(build, tmp_path_factory):
    """An installed package that has been moved since."""
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build, "--strip", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")
