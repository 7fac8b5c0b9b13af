"""Folders to copy: checkouts of source-like files, and a few files that do not compress."""

import random
import subprocess
from pathlib import Path

EDITED = "package0/module0/file0.py"
_POOL_WORDS = 500_000


def plant_sources(folder: Path, files: int, size: int) -> None:
    chance = random.Random(0)
    words = [chance.randbytes(4).hex()[:7] for _ in range(500)]
    pool = " ".join(chance.choices(words, k=_POOL_WORDS))
    for number in range(files):
        file = folder / f"package{number // 500}/module{number // 20}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(pool) - size)
        file.write_text(pool[start : start + size])
    (folder / ".gitignore").write_text("__pycache__/\n*.pt\n*.log\n.venv/\n/data/\nwandb/\n")
    # Only the index, so that every tool has the same files to copy.
    subprocess.run("git init -q --template= && git add -N .", shell=True, cwd=folder, check=True)


def plant_weights(folder: Path, files: int, size: int) -> None:
    plant_sources(folder, 1, 4096)
    for number in range(files):
        (folder / f"shard{number}.bin").write_bytes(random.Random(number).randbytes(size))


def plant_sparse(folder: Path, size: int) -> None:
    """A file of this apparent size, with data in its first and last 8 MiB."""
    data = random.Random(0).randbytes(2**23)
    with (folder / "image.raw").open("wb") as file:
        file.write(data)
        file.seek(size - len(data))
        file.write(data)


def edit(folder: Path, number: int) -> str:
    """Put a new first line in one file, and return it."""
    rest = (folder / EDITED).read_text().rpartition("\n")[2]
    (folder / EDITED).write_text(f"edit = {number}\n{rest}")
    return f"edit = {number}"
