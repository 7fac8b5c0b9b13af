"""Writing files that other processes may be reading."""

import os
from pathlib import Path


def replace_file(path: Path, content: str | bytes, mode: int = 0o600) -> None:
    """Write a file under another name and rename it, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode)
    draft.chmod(mode)
    draft.write_bytes(os.fsencode(content))
    draft.replace(path)
