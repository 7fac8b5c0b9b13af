"""Jobs' logs, as a stream that can be resumed and as plain text."""

import asyncio
import base64
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from tornado.iostream import StreamClosedError

from devpod_spawner.control.job_rows import status_of
from devpod_spawner.control.jobs.logs import LogReader
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.api.requests import LogQuery, ReadLog, StreamLog
from devpod_spawner.core.errors import Refusal, TooManyRequests
from devpod_spawner.core.jobs.logs import MergedText, parse_cursor
from devpod_spawner.hub.api.base import Call, Lines, endpoint
from devpod_spawner.store.models import Job

Chunks = AsyncGenerator[bytes, None]

_MOST_OPEN_LOGS = 64
_HEARTBEAT_SECONDS = 15
EMPTY_GZIP_BLOCK = b"\x00\x00\x00\xff\xff"
_open_logs: Counter[str] = Counter()


@endpoint("GET jobs/{job_id}/log-stream", {200: Lines(results.LogRecord)}, query=StreamLog)
async def stream_log(call: Call, query: StreamLog, job_id: str) -> None:
    """The logs as lines of JSON, attempt by attempt. If no `end` comes, ask again with a `cursor`."""
    reader = _reader(call, await call.control.jobs.row(job_id, call.owner), query, parse_cursor(query.cursor))
    await _send(call, "application/x-ndjson", _as_records(reader), heartbeat=b"{}\n")


@endpoint("GET jobs/{job_id}/logs", {200: bytes}, query=ReadLog)
async def read_log(call: Call, query: ReadLog, job_id: str) -> None:
    """The logs as text. Where ranks are merged, each line names its own."""
    job = await call.control.jobs.row(job_id, call.owner)
    cursor = {}
    if query.offset:
        if (query.rank is None and job.facts["nodes"] > 1) or (
            not query.attempt and status_of(job).attempt > 1
        ):
            raise Refusal(
                "bad_request", "This job has several logs. Give the rank and attempt of the offset.", "offset"
            )
        cursor = {(query.attempt or 1, query.rank or 0): query.offset}
    text, content_type = _as_text(_reader(call, job, query, cursor)), "text/plain; charset=utf-8"
    if query.follow and "gzip" in call.request.headers.get("Accept-Encoding", ""):
        await _send(call, content_type, in_gzip(text), heartbeat=EMPTY_GZIP_BLOCK, encoding="gzip")
    else:
        await _send(call, content_type, text)


def _reader(call: Call, job: Job, query: LogQuery, cursor: Mapping[tuple[int, int], int]) -> LogReader:
    return LogReader(
        call.control.context, call.control.ssh, job, query, cursor, lambda: call.servers.files_pod(call)
    )


async def _as_records(reader: LogReader) -> Chunks:
    async with aclosing(reader.pieces()) as pieces:
        async for piece in pieces:
            if piece.data or piece.note:
                data = base64.b64encode(piece.data).decode() or None
                record = results.LogRecord(
                    attempt=piece.attempt, rank=piece.rank, offset=piece.offset, data=data, note=piece.note
                )
                yield adapter(results.LogRecord).dump_json(record, exclude_none=True) + b"\n"
    yield b'{"end":true}\n'


async def _as_text(reader: LogReader) -> Chunks:
    merged, attempt = MergedText(), None
    async with aclosing(reader.pieces()) as pieces:
        async for piece in pieces:
            if attempt not in (None, 0, piece.attempt):
                yield merged.finish() + f"[devpod] Attempt {piece.attempt}\n".encode()
            attempt = piece.attempt
            data = f"\n[devpod] {piece.note}\n".encode() if piece.note else piece.data
            yield merged.add(piece.rank, data) if len(reader.ranks) > 1 else data
    yield merged.finish()


async def in_gzip(chunks: Chunks) -> Chunks:
    """Wrap text in gzip, so that an empty block can follow any chunk as a heartbeat."""
    packer = zlib.compressobj(level=0, wbits=31)
    yield packer.flush(zlib.Z_SYNC_FLUSH)
    async with aclosing(chunks):
        async for chunk in chunks:
            yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


async def _send(
    call: Call, content_type: str, chunks: Chunks, heartbeat: bytes = b"", encoding: str = ""
) -> None:
    owner = call.owner
    if _open_logs[owner] >= _MOST_OPEN_LOGS:
        raise TooManyRequests(f"You have {_MOST_OPEN_LOGS} logs open, which is the limit. Close some.")
    call.set_header("Content-Type", content_type)
    if encoding:
        call.set_header("Content-Encoding", encoding)
    call.set_header("X-Accel-Buffering", "no")
    _open_logs[owner] += 1
    relay = asyncio.create_task(_relay(call, chunks, heartbeat))
    left = asyncio.create_task(call.client_left.wait())
    try:
        await asyncio.wait([relay, left], return_when=asyncio.FIRST_COMPLETED)
        if relay.done():
            relay.result()
    finally:
        relay.cancel()
        left.cancel()
        _open_logs[owner] -= 1


async def _relay(call: Call, chunks: Chunks, heartbeat: bytes) -> None:
    ready: asyncio.Queue[bytes] = asyncio.Queue(maxsize=1)

    async def read() -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk:
                    await ready.put(chunk)

    reading = asyncio.create_task(read())
    reading.add_done_callback(lambda _: ready.put_nowait(b"") if ready.empty() else None)
    try:
        with suppress(StreamClosedError):
            await call.flush()
            while not (reading.done() and ready.empty()):
                try:
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        call.write(await ready.get())
                except TimeoutError:
                    call.write(heartbeat)
                await call.flush()  # a slow reader slows the reading, so nothing piles up here
            if error := reading.exception():
                call.log.error(
                    "Reading a log failed: %s", error, exc_info=None if isinstance(error, Refusal) else error
                )
                # Ending the stream properly would pass a cut log off as a whole one.
                call.request.connection.close()
    finally:
        reading.cancel()
