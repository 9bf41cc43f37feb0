"""The check with which the build keeps the layers of src/ apart."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "cmake/check_layers.cmake"


@pytest.mark.parametrize(
    ("file", "included", "is_allowed"),
    [
        ("high/a.cpp", "src/low/b.h", True),
        ("low/a.cpp", "runner/graph.h", True),
        ("low/deep/a.cuh", "src/high/b.h", False),
        ("low/a.h", "../high/b.h", False),
        ("high/a.cu", "tools/b.h", False),
        ("other/a.cpp", "runner/graph.h", False),
    ],
)
def test_a_file_may_include_only_from_below(file, included, is_allowed, tmp_path):
    path = tmp_path / "src" / file
    path.parent.mkdir(parents=True)
    path.write_text(f'#include "{included}"\n')
    command = ["cmake", f"-DROOT={tmp_path}", "-DLAYERS=low;high", "-P", SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == is_allowed
    assert (file in result.stderr) != is_allowed
