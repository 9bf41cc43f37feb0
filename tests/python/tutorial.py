"""Follows docs/tutorial.md as a reader would."""

import re
import subprocess

from working_tree import ROOT


def follow_tutorial(folder, variables):
    """Saves each file, and runs each command. In what that is shown to print, "…" is any text."""
    folder.mkdir()
    page = (ROOT / "docs/tutorial.md").read_text()
    commands = 0
    for language, code in re.findall(r"(?ms)^```(\S*)\n(.*?)^```", page):
        if language != "console":
            (folder / code.split()[1]).write_text(code)
            continue
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", code):
            done = subprocess.run(
                command, shell=True, cwd=folder, env=variables, capture_output=True, text=True
            )
            printed = done.stdout + done.stderr
            assert (done.returncode != 0) == shown.startswith("opsrunner:"), f"{command}\n{printed}"
            pattern = ".*".join(map(re.escape, shown.split("…")))
            assert re.search(f"(?m)^{pattern}", printed), f"{command}\n{printed}"
            commands += 1
    assert commands == page.count("\n$ ") > 0
