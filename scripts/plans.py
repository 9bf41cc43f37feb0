#!/usr/bin/env python3
"""Records the plans that a build makes, and compares two records, to guard a change to the passes.

    python3 scripts/plans.py record build before.json EXPORT_FOLDER...
    python3 scripts/plans.py compare before.json after.json

A record holds the kernels, their choices and the workspace of each export, and on a GPU also of the
workloads. The comparison lists what differs, and exits with 1 if a plan has more kernels, more
workspace or is missing.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

Plan = dict[str, Any]


def output_of(*command: str | Path) -> Any:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def plan_of_export(build: Path, folder: Path, size: int, device: str) -> Plan:
    graph = folder / "graph.json"
    shapes = (port["shape"] for port in json.loads(graph.read_text())["inputs"])
    names = {n for shape in shapes for n in shape if isinstance(n, str) and n.isidentifier()}
    flags = [f"--dim={name}={size}" for name in sorted(names)]
    files: list[str | Path] = [graph, "--weights", folder / "weights.safetensors"]
    plan = output_of(build / "bin/opsrunner", "plan", *files, *flags, "--json", "--device", device)
    kernels = [f"{k['op']} {k['kernel']}:{k['choice']}" for k in plan["kernels"]]
    return {"kernels": kernels, "workspace_bytes": plan["workspace_bytes"]}


def record(arguments: argparse.Namespace) -> int:
    build, device = arguments.build, arguments.device
    plans = {} if device == "cpu" else output_of(build / "bin/opsrunner_workloads", "--plans")
    for folder in arguments.exports:
        plans[folder.name] = plan_of_export(build, folder, arguments.size, device)
    arguments.record.write_text(json.dumps(plans, indent=1) + "\n")
    return 0


def is_no_worse(name: str, before: Plan, after: Plan | None) -> bool:
    if after is None:
        print(f"{name}: missing")
        return False
    sizes = [(len(plan["kernels"]), plan["workspace_bytes"]) for plan in (before, after)]
    (kernels, workspace), (new_kernels, new_workspace) = sizes
    if before == after:
        print(f"{name}: the same")
        return True
    print(f"{name}: {kernels} to {new_kernels} kernels, {workspace} to {new_workspace} bytes")
    changes: Counter[str] = Counter(after["kernels"])
    changes.subtract(before["kernels"])
    for kernel, change in sorted(changes.items()):
        if change:
            print(f"  {change:+4} {kernel}")
    return new_kernels <= kernels and new_workspace <= workspace


def compare(arguments: argparse.Namespace) -> int:
    before, after = (json.loads(path.read_text()) for path in (arguments.before, arguments.after))
    results = [is_no_worse(name, plan, after.get(name)) for name, plan in before.items()]
    return 0 if results and all(results) else 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    recording = commands.add_parser("record")
    recording.add_argument("build", type=Path, help="a build folder")
    recording.add_argument("record", type=Path)
    recording.add_argument("exports", type=Path, nargs="*")
    recording.add_argument("--size", type=int, default=32, help="of each dynamic dimension")
    recording.add_argument("--device", default="cuda")
    recording.set_defaults(run=record)
    comparing = commands.add_parser("compare")
    comparing.add_argument("before", type=Path)
    comparing.add_argument("after", type=Path)
    comparing.set_defaults(run=compare)
    arguments = parser.parse_args()
    return int(arguments.run(arguments))


if __name__ == "__main__":
    sys.exit(main())
