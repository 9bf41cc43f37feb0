"""Configuring on a machine that lacks the header-only libraries."""

import os
import re
from pathlib import Path

import pytest
from consumers import ROOT, run

BARE = ["-DCMAKE_IGNORE_PATH=/usr/include", "-DOPSRUNNER_CUDA=OFF", "-DOPSRUNNER_TESTS=OFF"]
FETCH = "-DOPSRUNNER_FETCH_HEADERS=ON"


def configure(build, *flags):
    run("cmake", "-GNinja", "-S", ROOT, "-B", build, "-DOPSRUNNER_MPI=OFF", *BARE, *flags)


def test_missing_headers_are_named_together(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)libfmt-dev.*libcli11-dev.*FETCH_HEADERS"):
        configure(tmp_path)


def test_a_package_with_another_checksum_is_refused(tmp_path):
    (package,) = re.findall(r"f/fmtlib/\S+", (ROOT / "cmake/headers.cmake").read_text())
    other = tmp_path / "mirror/pool/main" / package
    other.parent.mkdir(parents=True)
    other.write_text("something else")
    mirror = f"-DOPSRUNNER_DEBIAN_MIRRORS={(tmp_path / 'mirror').as_uri()}"
    with pytest.raises(AssertionError, match=r"checksum\s+is\s+wrong"):
        configure(tmp_path / "build", FETCH, mirror)
    assert not (tmp_path / "build/headers/usr").exists()


def test_fetched_headers_take_the_place_of_all_others(tmp_path):
    try:
        configure(tmp_path, FETCH)
    except AssertionError as error:
        if "cannot download" in str(error) and os.environ.get("CI") != "true":
            pytest.skip("needs a network")
        raise
    cache = (tmp_path / "CMakeCache.txt").read_text()
    folders = re.findall(r"(?m)^OPSRUNNER_(?!DLPACK)\w+_INCLUDE_DIR:PATH=(.*)$", cache)
    assert len(folders) == 7
    assert all(Path(folder).is_relative_to(tmp_path) for folder in folders)
    run("ninja", "-C", tmp_path, "CMakeFiles/opsrunner_base.dir/src/base/format.cpp.o")
