"""Keeping what a job wrote outside its output folder's top, and telling its owner where that is."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.code_folders import NAME, kept_place, running_place
from devpod_spawner.agent.common.disks import mount_table
from devpod_spawner.agent.job.workdir import BESIDE, DRAFT_PREFIX, Workdir, files_in, is_cache

MOST_COPIED_BYTES = 2**30
# Every trial of a sweep may have downloaded the same data, and together they would fill the disk.
_MOST_UNNAMED_BYTES_OF_A_TRIAL = 16 * 2**20
_MOST_NAMES = 3
# What libraries leave at the top of /tmp.
_LITTER = (
    *(".*", "*.lock", "*cache*", "devpod*", "hsperfdata_*", "miopen*", "ompi*", "pip-*", "pymp-*"),
    *("pytest-of-*", "ray", "tmp*", "torch_extensions", "torchelastic*", "torchinductor*", "triton*", "uv-*"),
)


class KeptFiles:
    """The files that one rank wrote in its code folder, or in a folder that ends with its pod."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._rank = int(environment.get("NODE_RANK", 0))
        self._on_scratch = "DEVPOD_COLLECTOR" in environment
        self._output = output = Path(folder) if (folder := environment.get("DEVPOD_OUTPUT_DIR")) else None
        self._final = kept_place(output, self._rank) if output else None
        # Off a scratch disk, the collector sorts the files by rank.
        self._folder = output if self._on_scratch else self._final
        place = running_place(output, self._rank) if output else paths.CODE_SNAPSHOT.with_name("job")
        self.workdir = Workdir(place, self._folder) if "DEVPOD_SNAPSHOT" in environment else None

    def workdirs_of_other_ranks(self) -> list[Workdir]:
        """The other ranks' code folders, in which an earlier attempt may have left a checkpoint."""
        environment, output = self._environment, self._output
        if not output or self._on_scratch or int(environment.get("DEVPOD_ATTEMPT", 1)) == 1:
            return []
        ranks = range(int(environment.get("NNODES", 1)))
        others = (rank for rank in ranks if rank != self._rank)
        return [Workdir(running_place(output, rank), kept_place(output, rank)) for rank in others]

    def copy_from_pod(self, since: float, command: list[str], say: Callable[[str], None]) -> None:
        """Copy new files out of the folders that end with the pod, the smallest first, up to a limit."""
        if not (self._folder and self._final):
            return
        bytes_left, words = MOST_COPIED_BYTES, " ".join(command)
        is_trial = "DEVPOD_PARAMETERS" in self._environment
        for name, source in self._ephemeral_folders().items():
            kept, lost = [], []
            for size, entry, files in sorted(_new_entries(source, since, name != NAME)):
                is_unnamed = is_trial and source == paths.TMP and str(source / entry) not in words
                most = min(bytes_left, _MOST_UNNAMED_BYTES_OF_A_TRIAL) if is_unnamed else bytes_left
                if size <= most and _copy(files, source, self._folder / name):
                    kept.append(entry)
                    bytes_left -= size
                else:
                    lost.append(entry)
            if lost:
                say(
                    f"Not kept, being too large to copy to your outputs disk: {_listed(lost)} in {source}. "
                    "Write such files to $DEVPOD_OUTPUT_DIR."
                )
            if kept:
                say(f"What the job left in {source} is kept in {self._final / name}: {_listed(kept)}.")

    def announce(self, say: Callable[[str], None], seconds: float = 5) -> None:
        """Say where the work in the code folder is, if there is any."""
        if self._folder and self._final and (beside := sorted((self._folder / BESIDE).glob("*"))):
            names = _listed([each.name for each in beside])
            say(f"What the job wrote above its code folder is kept in {self._final / BESIDE}: {names}.")
        if not (self.workdir and (work := self.workdir.work(seconds))):
            return
        names = _listed([name for name, status in sorted(work, key=lambda each: -each[1].st_size)])
        if self._folder and self._final:
            folder = self.workdir.folder
            place = self._final / folder.name if folder.parent == self._folder else folder
            say(f"What the job wrote in its code folder is kept in {place}: {names}.")
        else:
            say(
                f"This hub has no outputs disk, so what the job wrote in its code folder is not kept: {names}."
            )

    def _ephemeral_folders(self) -> dict[str, Path]:
        """The folders that end with the pod, by the names that they are kept under."""
        folders, home = {"tmp": paths.TMP}, Path(self._environment["HOME"])
        if str(home) in self._environment.get("DEVPOD_ON_SCRATCH", "").split(":"):
            folders["home"] = home
        code = Path(self._environment.get("DEVPOD_WORKDIR", "/"))
        is_of_the_image = code.name and not any(map(code.is_relative_to, (home, paths.TMP, *_mounts())))
        if is_of_the_image and not self.workdir:
            folders[NAME] = code
        return folders


def _mounts() -> set[Path]:
    return {Path(point) for point in mount_table() if point != "/"}


def _new_entries(folder: Path, since: float, has_litter: bool) -> Iterable[tuple[int, str, list[str]]]:
    """Each entry at the top of `folder` that holds new files: their size, its name, and their names."""

    def is_litter(path: Path) -> bool:
        if not (has_litter and path.parent == folder):
            return False
        # Temporary files and credentials are made for their owner alone.
        is_private = not path.lstat().st_mode & 0o077
        return is_private or any(fnmatch(path.name, pattern) for pattern in _LITTER)

    mounts = _mounts()
    sizes: dict[str, dict[str, int]] = {}
    for name, status in files_in(folder, lambda path: is_litter(path) or is_cache(path) or path in mounts):
        is_new = stat.S_ISREG(status.st_mode) and status.st_size and status.st_mtime >= since
        if is_new and status.st_uid == os.getuid() and not is_litter(folder / name):
            sizes.setdefault(name.partition("/")[0], {})[name] = status.st_size
    return [(sum(files.values()), entry, list(files)) for entry, files in sizes.items()]


def _copy(names: list[str], source: Path, target: Path) -> bool:
    draft = target / f"{DRAFT_PREFIX}copy"
    try:
        for name in names:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, draft)
            draft.replace(target / name)
    except OSError:
        if os.path.lexists(draft):
            draft.unlink()
        return False
    return True


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(name if name.isprintable() else repr(name) for name in names[:_MOST_NAMES]) + more
