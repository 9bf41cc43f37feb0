#!/usr/bin/env python3
"""Checks C++ with clang-format and clang-tidy, and Python with ruff and mypy."""

import argparse
import importlib
import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LLVM = 22  # scripts/deps.sh installs this version.
SOURCES = (".cpp", ".cu")
HEADERS = (".h", ".cuh")
#: Parsing these takes longer than checking most files, so they are precompiled.
COMMON_HEADERS = (
    *("algorithm", "array", "chrono", "cmath", "filesystem", "functional", "map", "memory"),
    *("mutex", "optional", "span", "string", "unordered_map", "variant", "vector"),
)


def project_files(paths: list[str]) -> list[str]:
    """The files at or below `paths` that git tracks, or would."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted({name for name in names if (ROOT / name).is_file()})


def run(command: list[str], files: list[str]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


class Tidy:
    """Gives every file the include folders and definitions of the whole build.

    That also serves the files which this build leaves out, and those that nvcc compiles.
    """

    def __init__(self, build: Path, scratch: Path) -> None:
        flags: dict[str, None] = {}
        self.toolkit: Path | None = None
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", entry["command"]))
            if entry["file"].endswith(".cu"):
                self.toolkit = Path(words[0]).resolve().parent.parent
            elif "nanobind" not in entry["command"]:
                flags |= {word: None for word in words if word.startswith(("-I", "-isystem", "-D"))}
        self.flags = ["-std=c++20", "-Wall", "-Wextra", *flags]
        self.for_sources = self.precompiled(scratch / "sources.h", COMMON_HEADERS)
        self.for_tests = self.precompiled(scratch / "tests.h", (*COMMON_HEADERS, "gmock/gmock.h"))

    def precompiled(self, path: Path, headers: tuple[str, ...]) -> list[str]:
        """The flags that include these headers."""
        path.write_text("".join(f"#include <{header}>\n" for header in headers))
        command = [f"clang++-{LLVM}", "-xc++-header", "-fpch-instantiate-templates", *self.flags]
        # clang-tidy defines this macro, and refuses a header that was compiled without it.
        command += ["-Xclang", "-setup-static-analyzer", str(path), "-o", f"{path}.pch"]
        subprocess.run(command, check=True)
        return ["-include-pch", f"{path}.pch"]

    def lacks_headers_for(self, file: str) -> bool:
        if "/cudnn_" in file:
            return "-DRUNNER_WITH_CUDNN=1" not in self.flags
        if "/nccl" in file:
            return "-DRUNNER_WITH_NCCL=1" not in self.flags
        if file.startswith(("src/device/mpi/", "tests/programs/mpi_")):
            return "-DRUNNER_WITH_MPI=1" not in self.flags
        if file.endswith((".cu", ".cuh")):
            return self.toolkit is None
        return "/cuda/" in file and "-DRUNNER_WITH_CUDA=1" not in self.flags

    def check(self, file: str) -> subprocess.CompletedProcess[str]:
        language = ["-xc++", *(self.for_tests if file.startswith("tests/") else self.for_sources)]
        if file.endswith((".cu", ".cuh")):
            # The host pass parses device code too.
            language = ["-xcuda", "--cuda-host-only", f"--cuda-path={self.toolkit}"]
            language += ["-Wno-unknown-cuda-version", f"-isystem{self.toolkit}/include/cccl"]
        if file.endswith(HEADERS):
            language += ["-Wno-pragma-once-outside-header", "-Wno-unused"]
        if file.startswith("python/"):
            nanobind = importlib.import_module("nanobind").include_dir()
            language += [f"-isystem{nanobind}", f"-isystem{sysconfig.get_path('include')}"]
        command = [f"clang-tidy-{LLVM}", "--quiet", file, "--", *language, *self.flags]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    def check_all(self, files: list[str], jobs: int) -> bool:
        left_out = [file for file in files if self.lacks_headers_for(file)]
        if left_out:
            print(f"clang-tidy skips {len(left_out)} files: this build lacks their libraries")
        files = [file for file in files if file not in left_out]
        clean = True
        seen: set[str] = set()  # A finding in a header comes back with each file that includes it.
        with ThreadPoolExecutor(jobs) as pool:
            for file, result in zip(files, pool.map(self.check, files), strict=True):
                clean &= result.returncode == 0
                if result.returncode and not result.stdout:
                    print(f"{file}: clang-tidy failed\n{result.stderr}")
                for finding in re.split(r"(?m)^(?=\S+: error: )", result.stdout):
                    first_line = finding.partition("\n")[0]
                    if first_line not in seen:
                        seen.add(first_line)
                        print(finding, end="", flush=True)
        print(f"clang-tidy checked {len(files)} files", flush=True)
        return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="files or folders; everything if left out")
    parser.add_argument("--build", default="build", help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--format", action="store_true", help="rewrite the files, and check nothing"
    )
    arguments = parser.parse_args()

    files = project_files(arguments.paths)
    cpp = [file for file in files if file.endswith(SOURCES + HEADERS)]
    python = [file for file in files if file.endswith((".py", ".pyi"))]
    if not cpp and not python:
        parser.error("there is no C++ or Python file there")
    clang_format = f"clang-format-{LLVM}"
    ruff = [sys.executable, "-m", "ruff"]
    if arguments.format:
        return 0 if all([run([clang_format, "-i"], cpp), run([*ruff, "format"], python)]) else 1

    # Headers are checked through the sources that include them, unless they are asked for by name.
    units = [file for file in cpp if file.endswith(SOURCES) or file in arguments.paths]
    typed = [file for file in python if not file.startswith("tests/")]
    results = {
        "clang-format": run([clang_format, "--dry-run", "--Werror"], cpp),
        "ruff check": run([*ruff, "check"], python),
        "ruff format": run([*ruff, "format", "--check"], python),
        "mypy": run([sys.executable, "-m", "mypy"], typed),
    }
    with tempfile.TemporaryDirectory() as scratch:
        tidy = Tidy(ROOT / arguments.build, Path(scratch))
        results["clang-tidy"] = tidy.check_all(units, arguments.jobs)
    failed = [name for name, clean in results.items() if not clean]
    print(f"lint: {', '.join(failed)} found faults" if failed else "lint: clean")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
