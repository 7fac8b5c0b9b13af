"""Reading a job's logs from any offset: from its sidecars while it runs, then from the stored tails and its disk."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import timedelta

import aiohttp

from devpod_spawner.control.context import Context
from devpod_spawner.control.job_rows import check_rank, facts_of, status_of
from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import LogQuery
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.jobs.logs import Piece, Tail
from devpod_spawner.core.jobs.record import JobStatus
from devpod_spawner.core.manifests.sidecar import agent_url
from devpod_spawner.core.objects import Obj, has_ended
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

Pieces = AsyncGenerator[Piece, None]

_CHUNK = 128 * 1024
_TIMEOUT_FOR_A_SIDECAR_SECONDS = 15
# A pod that goes with bytes unsent, or with its node, never closes its connection. So ask again after this long.
_SECONDS_OF_SILENCE = 5
_FILES_POD_TRIES = 6
_POD_ERRORS = (aiohttp.ClientError, TimeoutError, KeyError, ValueError)


class LogReader:
    """Streams one job's log to one client. It holds a few chunks at most, and reads only as fast as it is read."""

    def __init__(
        self,
        context: Context,
        ssh: Ssh,
        job: Job,
        query: LogQuery,
        cursor: Mapping[tuple[int, int], int],
        files_pod: Callable[[], Awaitable[Obj]],
    ) -> None:
        check_rank(job, query.rank or 0)
        self._context, self._ssh, self._job_id = context, ssh, job.id
        self._query, self._cursor, self._files_pod = query, cursor, files_pod
        self._facts = facts_of(job)
        self.ranks = range(self._facts.nodes) if query.rank is None else [query.rank]
        self._status, self._read_at = status_of(job), -1
        self._reading_status = asyncio.Lock()

    async def pieces(self) -> Pieces:
        query = self._query
        is_from_the_start = not (query.attempt or query.rank or any(attempt for attempt, _ in self._cursor))
        if is_from_the_start and not (query.tail is not None and self._status.attempt):
            async with aclosing(self._of_the_preparation()) as pieces:
                async for piece in pieces:
                    yield piece
        first = self._status.attempt if query.tail is not None else 1
        attempt = query.attempt or max((attempt for attempt, _ in self._cursor), default=first) or 1
        timeout = aiohttp.ClientTimeout(sock_connect=3, sock_read=_SECONDS_OF_SILENCE)
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            timeout=timeout, connector=connector, auto_decompress=False
        ) as self._http:
            while True:
                status = await self._present_status()
                if attempt <= status.attempt:
                    async with aclosing(self._merged(attempt)) as pieces:
                        async for piece in pieces:
                            yield piece
                    if query.attempt:
                        return
                    attempt += 1
                    self._query = query.model_copy(update={"tail": None})  # a new attempt is read whole
                elif status.finished_at or not query.follow:
                    return
                else:
                    await self._context.jobs_changed.after(self._read_at, 5)

    async def _of_the_preparation(self) -> Pieces:
        """The log of the last try at building its environment and staging its data, as attempt 0."""
        context, job_id = self._context, names.sweep_of(self._job_id) or self._job_id
        while not names.is_preparation(self._job_id):
            status = await self._present_status()
            if found := await context.db.run(stored.among, [names.preparation(job_id)]):
                attempt = max(1, status_of(found[0]).attempt)
                query, offset = self._query.model_copy(update={"attempt": attempt}), self._cursor.get((0, 0))
                cursor = {} if offset is None else {(attempt, 0): offset}
                reader = LogReader(context, self._ssh, found[0], query, cursor, self._files_pod)
                async with aclosing(reader.pieces()) as pieces:
                    async for piece in pieces:
                        yield replace(piece, attempt=0)
            if found or status.finished_at or not (status.preparing and self._query.follow):
                return
            await context.jobs_changed.after(self._read_at, 5)

    async def _present_status(self) -> JobStatus:
        async with self._reading_status:
            if self._read_at != (version := self._context.jobs_changed.version):
                self._status = status_of(await self._context.db.run(stored.get, self._job_id))
                self._read_at = version
        return self._status

    async def _merged(self, attempt: int) -> Pieces:
        ready: asyncio.Queue[Piece | Exception | None] = asyncio.Queue(maxsize=2)

        async def forward(rank: int) -> None:
            try:
                async with aclosing(self._of_rank(attempt, rank)) as pieces:
                    async for piece in pieces:
                        await ready.put(piece)
                await ready.put(None)
            except Exception as error:
                await ready.put(error)

        tasks = [asyncio.create_task(forward(rank)) for rank in self.ranks]
        try:
            for _ in tasks:
                while item := await ready.get():
                    if isinstance(item, Exception):
                        raise item
                    yield item
        finally:
            for task in tasks:
                task.cancel()

    async def _of_rank(self, attempt: int, rank: int) -> Pieces:
        offset = self._cursor.get((attempt, rank), 0 if self._query.tail is None else None)
        last_heard = time.monotonic()
        while True:
            status = await self._present_status()
            if attempt <= len(status.attempts):
                break
            if not status.ranks or not status.ranks[rank].started_at:
                if not self._query.follow:
                    return
                last_heard = time.monotonic()
            elif (pod := self._context.cluster.pod(status.ranks[rank].pod or "")) and not has_ended(pod):
                with suppress(*_POD_ERRORS):
                    follow = {"follow": int(self._query.follow)}
                    async with aclosing(self._fetch(pod, follow, attempt, rank, offset)) as pieces:
                        async for piece in pieces:
                            offset = piece.offset + len(piece.data)
                            yield piece
                            last_heard = time.monotonic()
                    if not self._query.follow:
                        return
                if time.monotonic() - last_heard > _TIMEOUT_FOR_A_SIDECAR_SECONDS and not self._query.follow:
                    yield Piece(
                        attempt, rank, offset or 0, note=f"The hub cannot reach rank {rank} just now."
                    )
                    return
            elif await self._tail(attempt, rank):
                break
            await self._context.jobs_changed.after(self._read_at, 0.5)
        if attempt > len(status.attempts) or rank in status.attempts[attempt - 1].started_ranks:
            async with aclosing(self._of_ended_rank(attempt, rank, offset)) as pieces:
                async for piece in pieces:
                    yield piece

    async def _tail(self, attempt: int, rank: int) -> Tail | None:
        return (await self._context.db.run(stored.tails, self._job_id, attempt, [rank])).get(rank)

    async def _of_ended_rank(self, attempt: int, rank: int, offset: int | None) -> Pieces:
        tail = await self._tail(attempt, rank)
        if offset is None and tail:
            offset = max(0, tail.size - (self._query.tail or 0))
        if tail is None or (offset or 0) < tail.offset:
            cause = "its file in the output folder is gone or cut short"
            for _ in range(_FILES_POD_TRIES):
                try:
                    pod = await self._files_pod()
                    folder, before = self._facts.output_id or self._job_id, self._facts.earlier_attempts
                    file = {
                        "job": folder,
                        "attempt": 0 if names.is_preparation(self._job_id) else before + attempt,
                        "rank": rank,
                    }
                    async with aclosing(self._fetch(pod, file, attempt, rank, offset)) as pieces:
                        async for piece in pieces:
                            if tail and piece.offset + len(piece.data) >= tail.offset:
                                before_the_tail = piece.data[: max(0, tail.offset - piece.offset)]
                                yield Piece(attempt, rank, piece.offset, before_the_tail)
                                offset = tail.offset
                                break
                            offset = piece.offset + len(piece.data)
                            yield piece
                    if tail is None:
                        return
                    break
                except aiohttp.ClientResponseError:
                    break
                except _POD_ERRORS:
                    cause = "the hub cannot reach your disk just now"
                except Refusal as refusal:
                    cause = refusal.message.rstrip(".")
                    if not isinstance(refusal, StillStarting):
                        break
            if tail is None or (offset or 0) < tail.offset:
                part = f"{tail.offset - (offset or 0):,} bytes of the log" if tail else "The rest of the log"
                yield Piece(attempt, rank, offset or 0, note=f"{part} cannot be shown: {cause}.")
        if tail and (start := max(offset or 0, tail.offset)) < tail.size:
            yield Piece(attempt, rank, start, tail.data[start - tail.offset :])

    async def _fetch(
        self, pod: Obj, query: Mapping[str, object], attempt: int, rank: int, wanted: int | None
    ) -> Pieces:
        """Stream a log from a pod, from the offset `wanted`. The first piece has no data: it tells where it begins."""
        headers = {
            "X-Devpod-Ticket": await self._ssh.sign(pod["metadata"]["uid"], timedelta(minutes=1), use="logs")
        }
        query = {"tail": self._query.tail, **query} if wanted is None else {"offset": wanted, **query}
        url, params = f"{agent_url(pod)}/-/log", {name: str(value) for name, value in query.items()}
        async with self._http.get(url, params=params, headers=headers, allow_redirects=False) as answer:
            answer.raise_for_status()
            offset = int(answer.headers["X-Devpod-Offset"])
            lost = offset - wanted if wanted is not None else 0
            note = f"{lost:,} bytes of the log are lost: its disk could not take them." if lost > 0 else None
            yield Piece(attempt, rank, max(offset, wanted or 0), note=note)
            async for data in answer.content.iter_chunked(_CHUNK):
                yield Piece(attempt, rank, offset, data)
                offset += len(data)
                await asyncio.sleep(0)  # a fast pod and a fast reader would never give way by themselves
