"""Where a job's copies of its code snapshot are while it runs, and where they are kept afterwards.

They run beside the output folder, not in it, since programs empty that folder, or publish all of it.
"""

import re
from pathlib import Path

NAME = "workdir"


def running_place(output_dir: Path, rank: int) -> Path:
    """The parent of a rank's code folder, for as long as that rank runs."""
    return output_dir.with_name(f"{output_dir.name}.running") / f"rank-{rank}"


def kept_place(output_dir: Path, rank: int) -> Path:
    """The part of the output folder that is one rank's own."""
    return output_dir / f"rank-{rank}" if rank else output_dir


def not_yet_kept(output_dir: Path) -> dict[str, Path]:
    """The code folders of ranks that run, or whose node was lost, by their future names in the output folder."""
    return {
        (kept_place(Path(), int(match[1])) / NAME).as_posix(): folder
        for folder in running_place(output_dir, 0).parent.glob(f"rank-*/{NAME}")
        if (match := re.fullmatch(r"rank-([0-9]+)", folder.parent.name)) and not folder.is_symlink()
    }
