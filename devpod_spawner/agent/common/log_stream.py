"""Streaming a job's log over HTTP, from an offset or its tail."""

import select
from collections.abc import Callable

from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.job_log import LogReader

POLL_SECONDS = 0.1
# Someone is usually waiting for the first line.
FIRST_POLL_SECONDS = 0.02


def send_log(exchange: Exchange, log: LogReader, may_grow: Callable[[], bool]) -> None:
    if "tail" in exchange.query and "offset" not in exchange.query:
        wanted = max(0, log.size() - exchange.number("tail"))
    else:
        wanted = exchange.number("offset", 0)
    follow = exchange.number("follow", 0)
    offset = log.first_offset_from(wanted)
    with exchange.streaming({"X-Devpod-Offset": str(offset)}):
        while True:
            # In this order, so that what is written just before the end is not missed.
            growing, size = follow and may_grow(), log.size()
            while offset < size:
                if not (data := log.read(offset)):
                    raise ConnectionAbortedError("a gap, which the next request will tell of")
                exchange.write(data)
                offset += len(data)
            if not growing:
                return
            poller = select.poll()
            poller.register(exchange.client, select.POLLIN)
            if poller.poll((POLL_SECONDS if size else FIRST_POLL_SECONDS) * 1000):
                raise ConnectionResetError("the reader has gone")
