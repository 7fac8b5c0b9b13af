"""What git says about a folder. With no git, or no repository, it says nothing."""

import os
import shutil
import subprocess
import unicodedata
from pathlib import Path, PurePosixPath


def output(folder: Path, *arguments: str) -> str:
    command = [shutil.which("git") or "git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(answer).removesuffix("\n")


class Tracked:
    """The files and submodules under a folder that git tracks, with the folders that lead to them."""

    def __init__(self, folder: Path) -> None:
        self._start = len(folder.as_posix().rstrip("/")) + 1
        names = set(filter(None, _composed(output(folder, "ls-files", "-z")).split("\0")))
        folders = {name.rpartition("/")[0] for name in names}
        self._names = (
            names | folders | {str(above) for each in folders for above in PurePosixPath(each).parents}
        )

    def __contains__(self, path: str) -> bool:
        return _composed(path[self._start :]) in self._names


def _composed(name: str) -> str:
    """Normalise a name's accents, which git and the disk may spell differently on macOS."""
    return unicodedata.normalize("NFC", name)
