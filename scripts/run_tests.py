#!/usr/bin/env python3
"""Runs a build's test binaries, one process for each, and adds up their results."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
NO_GPU = "needs a GPU"  # The reason that SKIP_WITHOUT_GPU() gives.
TIME_LIMIT_S = 1200


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # By reason.

    def add(self, other: "Tally") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failed)} failed, {self.skipped.total()} skipped"


def read_report(path: Path) -> Tally:
    tally = Tally()
    for case in ElementTree.parse(path).iter("testcase"):
        skip = case.find("skipped")
        if case.find("failure") is not None:
            tally.failed.append(f"{case.get('classname')}.{case.get('name')}")
        elif skip is not None:
            # The message starts with a line that gives the place.
            reason = skip.get("message", "").partition("\n")[2].strip()
            tally.skipped[reason or "no reason given"] += 1
        elif case.get("status") == "notrun":
            tally.skipped["disabled"] += 1
        else:
            tally.passed += 1
    return tally


def run_binary(binary: Path, reports: Path) -> Tally:
    report = reports / f"{binary.name}.xml"
    start = time.monotonic()
    output = b""
    try:
        result = subprocess.run(
            [binary, f"--gtest_output=xml:{report}"],
            cwd=ROOT,
            env={"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT_S,
            check=False,
        )
        output = result.stdout
        problem = f"exit status {result.returncode}" if result.returncode else ""
    except subprocess.TimeoutExpired as error:
        output, problem = error.stdout or b"", f"still running after {TIME_LIMIT_S} s"
    except OSError as error:
        problem = str(error)

    tally = read_report(report) if report.exists() else Tally()
    # A crash leaves no report, and a leak or a fault at exit leaves a clean one.
    if not tally.failed and (problem or not report.exists()):
        tally.failed.append(f"{binary.name} ({problem or 'it ended without a report'})")
    details = without_passes(output.decode(errors="replace")) if tally.failed else ""
    print(f"{details}{binary.name} in {time.monotonic() - start:.1f} s - {tally}", flush=True)
    return tally


def without_passes(output: str) -> str:
    """Keeps the start of a test that never ended, which names the one that crashed."""
    lines: list[str] = []
    for line in output.splitlines(keepends=True):
        if line.startswith("[       OK ]") and lines and lines[-1].startswith("[ RUN      ]"):
            lines.pop()
        elif line.strip() and not line.startswith("[----------]"):
            lines.append(line)
    return "".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--jobs", type=int, default=1, help="binaries to run at once")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    binaries = [build / name for name in (build / "test_binaries.txt").read_text().split()]

    total = Tally()
    with tempfile.TemporaryDirectory() as reports, ThreadPoolExecutor(arguments.jobs) as pool:
        for tally in pool.map(lambda binary: run_binary(binary, Path(reports)), binaries):
            total.add(tally)

    for name in total.failed:
        print(f"FAILED {name}")
    for reason, count in total.skipped.items():
        if reason != NO_GPU:
            print(f"Skipped {count}: {reason}")
    if not total.passed and not total.failed:
        print("No test ran.")
    print(f"{total.skipped[NO_GPU]} GPU tests skipped for want of a GPU")
    print(total)
    return 0 if total.passed and not total.failed else 1


if __name__ == "__main__":
    sys.exit(main())
