import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def commit_copy(folder):
    """Makes `folder` a repository whose branch main is the working tree as it is."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    commit = [*identity, "commit", "--no-gpg-sign", "-m", "Test"]
    for words in (["init", "-b", "main"], ["add", "."], commit):
        subprocess.run(["git", *words], cwd=folder, check=True)
    return folder
