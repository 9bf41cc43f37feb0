#!/usr/bin/env python3
"""Times the zoo through `torch.compile` with our backend, beside its exports and Inductor.

    python3 benchmarks/time_backend.py OUT_FOLDER                           # the twelve
    python3 benchmarks/time_backend.py OUT_FOLDER vit-b16-b32 --inductor    # one, without Inductor

The backend runs in its default mode and frozen, each as a plain call and inside a CUDA graph.
Inductor has its default options and starts with empty caches. The time to the first result runs
from `torch.compile` to the end of the first call, in a process that has compiled nothing before.
All processes compile at once, with two compile workers for each Inductor, so these times are longer
than on an idle machine. The calls are then timed alone. It needs what `time_zoo.py` needs, and
exits with 1 if a model fails, or if our error is more than twice PyTorch's own.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import opsrunner.pytorch
import torch
from report import table
from zoo.backend_trial import BackendTrial, Figures
from zoo.cases import ALL, MAIN

OURS = ("default", "frozen", "default in a graph", "frozen in a graph")


@torch.no_grad()
def work(name: str, is_ours: bool, cache: str, parent: Connection) -> None:
    os.setpgid(0, 0)  # So that stopping it stops its compile workers too.
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}
    trial = BackendTrial(name)
    parent.send(("began", time.monotonic()))
    if is_ours:
        parent.send(("first", trial.compile("default", backend=opsrunner.pytorch.backend)))
        trial.compile("frozen", backend=opsrunner.pytorch.backend, options={"freeze": True})
        trial.export()
    else:
        parent.send(("first", trial.compile("Inductor")))
    torch.cuda.synchronize()
    parent.send(("ready", True))
    parent.recv()
    parent.send(trial.measure())
    with contextlib.suppress(EOFError):
        parent.recv()  # An exit would disturb the next one's timing.


@dataclass
class Worker:
    label: str
    pipe: Connection
    process: Any
    #: What it has said: when it "began" to compile, its seconds to the "first" result, and "ready".
    news: dict[str, float] = field(default_factory=dict)
    #: For how long it had compiled, if it was stopped before its first result.
    stopped_after: float | None = None
    figures: Figures = field(default_factory=Figures)

    def stop(self) -> None:
        if "began" in self.news and "first" not in self.news and self.process.is_alive():
            self.stopped_after = time.monotonic() - self.news["began"]
        self.process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def first_result(self) -> str:
        if "first" in self.news:
            return f"{self.news['first']:.1f}"
        return "" if self.stopped_after is None else f"over {int(self.stopped_after)}"


@contextlib.contextmanager
def started(name: str, is_ours: bool) -> Iterator[Worker]:
    spawn = multiprocessing.get_context("spawn")
    pipe, other_end = spawn.Pipe()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        process = spawn.Process(target=work, args=(name, is_ours, cache, other_end))
        worker = Worker(name if is_ours else f"{name} with Inductor", pipe, process)
        worker.process.start()
        other_end.close()
        try:
            yield worker
        finally:
            worker.stop()


def measure(workers: list[Worker], limit: float) -> None:
    """Stops those that are not ready after `limit` seconds. One that fails prints its own error."""
    deadline, busy = time.monotonic() + limit, {own.pipe: own for own in workers}
    while busy and (ready := wait(list(busy), max(deadline - time.monotonic(), 0))):
        for worker in [own for pipe, own in busy.items() if pipe in ready]:
            try:
                worker.news.update([worker.pipe.recv()])
                if "ready" in worker.news:
                    del busy[worker.pipe]
            except EOFError:
                del busy[worker.pipe]
    for worker in busy.values():
        worker.stop()
    for worker in busy.values():
        worker.process.join()
    for worker in workers:
        if "ready" in worker.news:
            with contextlib.suppress(EOFError, OSError):
                worker.pipe.send("go")
                worker.figures = worker.pipe.recv()
        print(worker.label, worker.first_result(), worker.figures, flush=True)


def cells(name: str, ours: Worker, theirs: Worker | None) -> dict[str, str]:
    times = ours.figures.milliseconds | (theirs.figures.milliseconds if theirs else {})
    row, errors = {"model": name}, ours.figures.errors.values()
    for side in ("exported", *OURS, "Inductor", "Inductor in a graph"):
        ratio = (
            f" ({times[side] / times['exported']:.2f}×)" if side in OURS and side in times else ""
        )
        row[f"{side}, ms"] = f"{times[side]:.3f}{ratio}" if side in times else ""
    return row | {
        "first result, s": ours.first_result(),
        "Inductor's, s": theirs.first_result() if theirs else "",
        "worst error": f"{max(errors):.1e}" if errors else "",
        "PyTorch's error": f"{ours.figures.torch_error:.1e}" if errors else "",
    }


def is_right(figures: Figures) -> bool:
    errors = figures.errors.values()
    return bool(errors) and all(error <= 2 * figures.torch_error for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for the table")
    parser.add_argument("models", nargs="*", default=list(MAIN), help=", ".join(ALL))
    parser.add_argument("--inductor", nargs="*", help="give Inductor only these of the models")
    parser.add_argument(
        "--limit", type=float, default=1800, help="stop what is not ready after so many seconds"
    )
    args = parser.parse_args()
    if unknown := [name for name in [*args.models, *(args.inductor or ())] if name not in ALL]:
        parser.error(f"there is no model {', '.join(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)

    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    with contextlib.ExitStack() as stack:
        ours = {name: stack.enter_context(started(name, True)) for name in args.models}
        peers = [own for own in args.models if args.inductor is None or own in args.inductor]
        theirs = {name: stack.enter_context(started(name, False)) for name in peers}
        measure([*ours.values(), *theirs.values()], args.limit)
        rows = table([cells(name, own, theirs.get(name)) for name, own in ours.items()])
        text = f"{rows}\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n"
        print(text, flush=True)
        (args.out / "backend.md").write_text(text)
    if failed := [name for name, own in ours.items() if not is_right(own.figures)]:
        sys.exit(f"These failed, were stopped, or are too far from PyTorch: {', '.join(failed)}")


if __name__ == "__main__":
    main()
