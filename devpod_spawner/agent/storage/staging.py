"""Giving a job what its data sources hold now, without changing the data of jobs that run.

/data/NAME is brought up to date when no running job reads it. Otherwise the new job gets a second copy, which
shares the unchanged files and is mounted at the same path in that job alone.
"""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.locks import locked
from devpod_spawner.agent.common.report import CannotStart, log
from devpod_spawner.agent.storage.downloads import DownloadError, Source, download, list_source
from devpod_spawner.agent.storage.staged_copy import StagedCopy, files_in
from devpod_spawner.agent.storage.staged_uses import Leases, copies_in_use


def stage_all() -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    leases = Leases()
    with contextlib.ExitStack() as unless_staged:
        unless_staged.callback(leases.release)
        for entry in json.loads(os.environ["DEVPOD_DATA"]):
            source, target = (
                Source(entry["url"], entry.get("sha256"), entry.get("endpoint")),
                Path(entry["path"]),
            )
            try:
                Staging(source, target, leases).run()
            except (DownloadError, OSError) as error:
                problem = str(error).rstrip(".")
                raise CannotStart(
                    f"The data {target.name} could not be staged from {source}: {problem}."
                ) from error
        leases.hand_over()
        unless_staged.pop_all()
    return 0


class Staging:
    """Stages one source for one rank of a job."""

    def __init__(self, source: Source, target: Path, leases: Leases) -> None:
        self._source, self._target, self._leases = source, target, leases
        # Kept beside the data, not in it, where a loader would trip over it.
        self._records = target.parent / ".devpod-staging" / target.name
        self._main = StagedCopy(target, self._records / "files")
        self._identities = [_digest(each) for each in source.identities]
        stamp = time.strftime("%Y-%m-%dT%H%M%SZ", time.gmtime())
        self._aside = target.with_name(f"{target.name}.kept") / f"{stamp}-{uuid.uuid4().hex[:4]}"
        self._listing: dict[str, str] = {}

    def run(self) -> None:
        self._check_the_name_is_ours()
        self._list()
        self._records.mkdir(parents=True, exist_ok=True)
        launch, uses = os.environ.get("DEVPOD_LAUNCH"), self._records / "uses"
        with locked(self._records / "lock", f"staging {self._target}") as has_waited:
            self._check_the_name_is_ours()
            in_use = copies_in_use(uses)
            others = [
                StagedCopy(each, each.with_suffix(".files"))
                for each in self._records.glob("copy-*")
                if each.is_dir()
            ]
            # A job's ranks all get what the first of them found.
            if not (folder := in_use.get(launch or "")):
                is_read = bool(launch) and self._target.is_dir() and self._target.resolve() in in_use.values()
                folder = self._current_copy(others, is_read, has_waited).folder
            if launch:
                self._leases.take(uses, launch, os.environ.get("NODE_RANK", "0"), folder)
            for copy in others:
                if copy.folder.resolve() not in (folder.resolve(), *in_use.values()):
                    copy.discard(self._aside)
        if self._aside.exists():
            self._note(f"Files in {self._target} that were not the source's are kept in {self._aside}.")

    def _check_the_name_is_ours(self) -> None:
        target = self._target
        _refresh_nfs_cache(target.parent, self._records.parent, self._records)
        if not os.path.lexists(target) or (target.is_dir() and not any(target.iterdir())):
            return
        with contextlib.suppress(FileNotFoundError):
            if set((self._records / "source").read_text().split()) & set(self._identities):
                return
        raise DownloadError(
            f"{target} already holds something else; choose another name, or delete that folder"
        )

    def _list(self) -> None:
        self._listing = list_source(self._source)
        if not self._listing:
            raise DownloadError("there are no files at that address")

    def _current_copy(self, others: list[StagedCopy], main_is_read: bool, has_waited: bool) -> StagedCopy:
        main = self._main
        if main.folder.is_dir() and (self._records / "source").exists() and not main.record.exists():
            main.write_record(self._files_staged_without_a_record())
        if has_waited and main.versions != self._listing:
            self._list()
        if main.versions == self._listing:
            log(f"{self._target} is already staged")
            return main
        if not main_is_read:
            was_staged = bool(main.versions)
            self._update(main, others)
            if was_staged:
                self._note(f"{self._target} no longer matched {self._source}, and was brought up to date.")
            return main
        is_preparation = os.environ.get("DEVPOD_ATTEMPT") == "0"
        if os.environ.get("DEVPOD_ONE_COPY"):
            if is_preparation:  # the reader may have ended by its job's turn
                return main
            raise DownloadError(
                f"it has changed, and a running job reads {self._target}; submit this again once that job has "
                "ended, or give the data another name"
            )
        name = self._records / f"copy-{uuid.uuid4().hex}"
        copy = next((each for each in others if each.versions == self._listing), None)
        if not copy:
            self._update(copy := StagedCopy(name, name.with_suffix(".files")), [main, *others])
        if not is_preparation:  # its job says this
            self._note(
                f"This job's {self._target} is what {self._source} holds now. "
                "Elsewhere that folder keeps the earlier files, which a running job reads."
            )
        return copy

    def _update(self, copy: StagedCopy, other_copies: list[StagedCopy]) -> None:
        listing = self._listing
        lacking = {
            name: next((each for each in other_copies if each.versions.get(name) == version), None)
            for name, version in listing.items()
            if copy.versions.get(name) != version
        }
        to_fetch = sorted(name for name, holder in lacking.items() if not holder)
        only = None if len(to_fetch) == len(listing) else to_fetch
        task = (
            self._identities[0] if only is None else _digest(repr([(name, listing[name]) for name in only]))
        )
        work = _take_over(self._records, task)
        log(f"staging {len(to_fetch):,} of {len(listing):,} files for {self._target} from {self._source}")
        if to_fetch:
            download(self._source, work / "files", only)
        if not (work / "claimed").exists():
            raise DownloadError("another job took the download over, as this disk's locks do not work")
        if self._main.versions:
            self._ensure_new_times(work / "files")
        shutil.rmtree(work / "lent", ignore_errors=True)
        for name, holder in lacking.items():
            if holder:
                holder.link_into(name, work / "lent")
        replace_file(self._records / "source", "\n".join(self._identities), 0o644)
        copy.update(listing, [work / "files", work / "lent"], self._aside)
        shutil.rmtree(work)
        log(f"staged {self._target}")

    def _ensure_new_times(self, fetched: Path) -> None:
        """Change the time of a new file that a cache, going by size and time, would take for the old one."""
        for name, new in files_in(fetched):
            if name in self._main.versions:
                old = os.lstat(self._target / name)
                if (old.st_size, int(old.st_mtime)) == (new.st_size, int(new.st_mtime)):
                    later = max(time.time(), old.st_mtime + 1)
                    os.utime(fetched / name, (later, later), follow_symlinks=False)

    def _files_staged_without_a_record(self) -> Iterator[tuple[str, os.stat_result, str]]:
        """Work out which files the first release staged. It noted only the source, after the download."""
        staged_at = (self._records / "source").stat().st_mtime
        for name, status in files_in(self._target):
            if name in self._listing and self._source.was_fetched_as(self._listing[name], status, staged_at):
                yield name, status, self._listing[name]
            elif status.st_ctime <= staged_at:
                yield name, status, ""

    def _note(self, message: str) -> None:
        log(message)
        self._leases.notes.append(message)


def _refresh_nfs_cache(*folders: Path) -> None:
    """Open the folders, since an NFS client otherwise remembers for a minute that a name was missing."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _take_over(records: Path, task: str) -> Path:
    """Go on from a cut download of the same files, under a name that no other job is writing to."""
    work = records / f"partial-{task}-{uuid.uuid4().hex}"
    for earlier in list(records.glob("partial-*")):
        if earlier.name.startswith(f"partial-{task}-") and not work.exists():
            earlier.rename(work)
        else:
            shutil.rmtree(earlier, ignore_errors=True)
    (work / "files").mkdir(parents=True, exist_ok=True)
    (work / "claimed").touch()
    return work
