"""Downloading a job's outputs through the files pod, and going on from where a download was cut."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ..errors import Unreachable
from . import outputs
from .fetch_record import FetchRecord
from .files_pod import FilesPod

# The proxy leaves a connection open when the pod behind it goes, so silence is the only sign.
# Each try that brings nothing waits twice as long, for the sake of a slow disk.
_SILENCE_SECONDS = 5.0
_MOST_FRUITLESS_TRIES = 5
_PAUSE_SECONDS = 0.5
# Of the list in one request. An ingress may refuse a body of over 1 MiB.
_BATCH_BYTES = 256 * 1024

_Result = TypeVar("_Result")


class Fetch:
    """One download of one job's output folder. Files that the destination already has are passed over."""

    def __init__(
        self,
        pod: FilesPod,
        job_id: str,
        destination: Path,
        report: Callable[[str], None],
        on_bytes: Callable[[int], None],
    ) -> None:
        self._pod, self._job_id, self._report, self._on_bytes = pod, job_id, report, on_bytes
        self._record = FetchRecord(destination.resolve())
        self._byte_count = 0
        self._batch: list[tuple[str, str]] = []

    def run(self) -> None:
        listing = self._persist(lambda silence: self._pod.list_outputs(self._job_id, silence))
        if listing is None:  # no such folder, or a pod from before listings; it says which
            self._persist(lambda silence: self._unpack(None, silence))
        for self._batch in _batches([each for each in listing or () if not self._record.has(*each)]):
            self._persist(lambda silence: self._unpack(self._missing(), silence))
        self._record.remove_drafts()

    def _missing(self) -> list[tuple[str, str, int]]:
        record = self._record
        return [(*each, record.received(*each)) for each in self._batch if each[0] not in record.arrived]

    def _unpack(self, wanted: list[tuple[str, str, int]] | None, silence: float) -> None:
        with closing(self._pod.download_outputs(self._job_id, wanted, silence)) as pieces:
            outputs.unpack(map(self._count, pieces), self._record, self._report)

    def _count(self, piece: bytes) -> bytes:
        self._byte_count += len(piece)
        self._on_bytes(self._byte_count)
        return piece

    def _persist(self, transfer: Callable[[float], _Result]) -> _Result:
        fruitless, furthest = 0, (0, 0)
        while True:
            try:
                return transfer(_SILENCE_SECONDS * 2**fruitless)
            except Unreachable as error:
                progress = len(self._record.arrived), sum(offset for _, _, offset in self._missing())
                fruitless, furthest = (0, progress) if progress > furthest else (fruitless + 1, furthest)
                if fruitless == _MOST_FRUITLESS_TRIES:
                    advice = f"{self._record.root} is incomplete. The next fetch goes on from there."
                    raise Unreachable(f"{error.message}\n{advice}", error.reason) from error
            time.sleep(_PAUSE_SECONDS * 2**fruitless)


def _batches(files: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    start = size = 0
    for index, each in enumerate(files, 1):
        size += len(json.dumps(each))
        if size > _BATCH_BYTES or index == len(files):
            yield files[start:index]
            start, size = index, 0
