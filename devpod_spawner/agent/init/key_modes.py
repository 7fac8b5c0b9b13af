"""Undoing what fsGroup does to ~/.ssh, after which OpenSSH refuses the user's keys and config."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

MOST_FILES = 1000
IDENTITY_FILE = re.compile(r'^\s*IdentityFile[\s=]+"?(.+?)"?\s*$', re.IGNORECASE | re.MULTILINE)


def restore_key_modes(home: Path) -> None:
    folder = home / ".ssh"
    files = chain(_named_in_config(home), folder.glob("*"), folder.glob("*/*"))
    with contextlib.suppress(OSError):
        for file in islice(files, MOST_FILES):
            with contextlib.suppress(OSError):
                _tighten(file)


def _named_in_config(home: Path) -> Iterator[Path]:
    config = home / ".ssh" / "config"
    with contextlib.suppress(OSError):
        if config.is_file():
            for name in IDENTITY_FILE.findall(config.read_text(encoding="utf-8", errors="replace")):
                yield home / name.removeprefix("~/").removeprefix("%d/")


def _tighten(file: Path) -> None:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_uid != os.getuid() or not status.st_mode & 0o077:
        return
    with file.open("rb") as opened:
        private = b"PRIVATE KEY-----" in opened.read(4096)
    unwanted = 0o077 if private else 0o022
    if status.st_mode & unwanted:
        file.chmod(stat.S_IMODE(status.st_mode) & ~unwanted)
