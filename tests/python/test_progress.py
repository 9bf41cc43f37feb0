"""Slow work shows its progress on a terminal, and nowhere else.

Each child reads from a named pipe, so the work lasts for as long as a test holds that back.
"""

import json
import os
import pty
import re
import select
import subprocess
import sys
import time
from contextlib import suppress

import pytest

#: Well beyond the second after which a line appears.
SLOW = 1.8
#: Erases the screen, starts a line and reverses the text.
NAME = "g\x1b[2J\n\u202e.json"
GRAPH = json.dumps(
    {
        "format": 1,
        "inputs": [{"name": "x", "dtype": "f32", "shape": ["n", 512]}],
        "constants": [{"name": "w", "dtype": "f32", "shape": [1536, 512]}],
        "nodes": [{"name": "y", "op": "linear", "inputs": ["x", "w"]}],
        "outputs": ["y"],
    }
)
LOAD = """
import sys, opsrunner
context = opsrunner.Context("cpu")
opsrunner.load_graph(context, sys.argv[1], {"w": context.zeros("f32", [1536, 512])})
"""
EXPORT = """
import sys, torch, opsrunner

class Net(torch.nn.Module):
    def forward(self, x):
        if not torch.compiler.is_compiling() and len(sys.argv) > 1:
            open(sys.argv.pop()).read()
        return x.sin()

opsrunner.export(Net(), {"x": torch.ones(3)}, "net", dynamic={"x": {0: "n"}})
"""
COMMAND = ["-m", "opsrunner"]
LOADERS = {
    "command": [*COMMAND, "run", "--device=cpu", "--random=1", "--dim=n=2"],
    "python": ["-c", LOAD],
}


def read_terminal(terminal, until=None):
    """Up to that text, or else to the end."""
    data, deadline = b"", time.monotonic() + 300
    with suppress(OSError):  # The child has ended.
        while until is None or until.encode() not in data:
            assert select.select([terminal], [], [], deadline - time.monotonic())[0], data
            data += os.read(terminal, 4096)
    return data


def stderr_of(folder, words, held=None, *, until=None, text=GRAPH, terminal="xterm", status=0):
    """Feeds `text` to the pipe `held`, once `until` has been printed or else after a while."""
    reader, writer = pty.openpty() if terminal else os.pipe()
    if held:
        os.mkfifo(folder / held)
    child = subprocess.Popen(
        [sys.executable, *words],
        cwd=folder,
        env=os.environ | {"TERM": terminal or "xterm"},
        stdout=subprocess.PIPE,
        stderr=writer,
    )
    os.close(writer)
    printed = b""
    with child, open(reader, "rb") as rest:
        try:
            if held:
                with open_once_read(folder / held, child) as pipe:
                    if until:
                        printed = read_terminal(reader, until)
                    else:
                        time.sleep(SLOW)
                    pipe.write(text)
            printed += read_terminal(reader) if terminal else rest.read()
            assert b"\x1b" not in child.stdout.read()
            assert child.wait() == status, printed
        finally:
            child.kill()
    return printed.decode()


def open_once_read(path, child):
    while child.poll() is None:
        with suppress(OSError):
            return open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w")
        time.sleep(0.02)
    pytest.fail(f"the child ended with {child.returncode} before it read {path}")


def frames(printed):
    """The texts that were drawn. Nothing else may act on the terminal, and the line must end."""
    frame = r"\x1b\[K\x1b\[\?7l\[\d+ s\] ([ -~]*)\x1b\[\?7h\r"
    assert re.fullmatch(f"({frame})+\n", printed), repr(printed)
    return re.findall(frame, printed)


@pytest.mark.parametrize("loader", LOADERS)
def test_a_slow_load_shows_its_memory_and_its_name_as_text(tmp_path, loader):
    printed = stderr_of(tmp_path, [*LOADERS[loader], NAME], NAME, until=" on cpu")
    assert re.fullmatch(
        r"loading g\\x1b\[2J\\(n|x0a)\\u202e\.json: 3 MiB on cpu", frames(printed)[-1]
    )


@pytest.mark.parametrize("terminal", [None, "dumb"])
@pytest.mark.parametrize("loader", LOADERS)
def test_a_pipe_and_a_dumb_terminal_get_nothing(tmp_path, loader, terminal):
    assert stderr_of(tmp_path, [*LOADERS[loader], "g"], "g", terminal=terminal) == ""


def test_python_can_turn_it_off(tmp_path):
    code = "import opsrunner; opsrunner.show_progress(False)" + LOAD
    assert stderr_of(tmp_path, ["-c", code, "g"], "g") == ""


@pytest.mark.parametrize(("loader", "status"), [("command", 2), ("python", 1)])
def test_an_error_starts_on_a_line_of_its_own(tmp_path, loader, status):
    words = [*LOADERS[loader], "g"]
    printed = stderr_of(tmp_path, words, "g", until=" on cpu", text="{", status=status)
    line, _, error = printed.partition("\n")
    assert frames(line + "\n")
    assert error.startswith(("opsrunner: g: ", "Traceback"))
    assert "loading g:" not in error


def test_an_export_shows_its_stages(tmp_path):
    pytest.importorskip("torch")
    stage = "exporting Net: comparing with the module at n=3"
    drawn = frames(stderr_of(tmp_path, ["-c", EXPORT, "gate"], "gate", until=stage))
    assert stage in drawn
    assert drawn[-1] == "exporting Net: done"


def test_the_export_command_shows_its_stages(tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.GPT2Config(n_layer=4).save_pretrained(tmp_path / "gpt")
    drawn = frames(stderr_of(tmp_path, [*COMMAND, "export", "gpt", "out"]))
    assert "exporting gpt: tracing" in drawn
    assert drawn[-1] == "exporting gpt: done"


def test_tune_redraws_one_line(tmp_path):
    (tmp_path / "g").write_text(GRAPH)
    words = [*COMMAND, "tune", "g", "--device=cpu", "--dim=n=1..8", "--cache-dir=tuned"]
    bar = re.search(r"(\r\x1b\[K\[[# ]{20}\] .*)\r\n", stderr_of(tmp_path, words))[1]
    counts = [tuple(map(int, own)) for own in re.findall(r"\] (\d+)/(\d+)", bar)]
    total = counts[0][1]
    assert total > 1
    assert counts == [(done, total) for done in range(total + 1)]
