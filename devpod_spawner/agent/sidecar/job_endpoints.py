"""What a job's sidecar offers besides SSH: readiness for its peers, and the log for the hub."""

import base64
import json
import os
import time
import zlib
from http import HTTPStatus

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.job_log import LogReader, own_log_file
from devpod_spawner.agent.common.limits import Slots
from devpod_spawner.agent.common.log_stream import send_log
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker

TAIL_BYTES = 64 * 1024
MOST_READERS = 64


class JobEndpoints:
    """Serves `-/ready` to the job's other ranks, and `-/log` to holders of a ticket."""

    def __init__(self, tickets: TicketChecker) -> None:
        self._tickets = tickets
        self._log = LogReader(own_log_file(os.environ))
        self._readers = Slots(MOST_READERS, "log readers")
        self._ranks = {str(rank) for rank in range(int(os.environ.get("NNODES", 1)))}

    def serve(self, exchange: Exchange) -> None:
        match exchange.method, exchange.operation:
            case "GET", ["ready"]:
                self._answer_ready(exchange)
            case "GET", ["log"]:
                self._tickets.check(exchange.ticket, "logs", time.time())
                with self._readers.taking_one():
                    send_log(exchange, self._log, lambda: not paths.JOB_ENDED.exists())
            case _:
                raise Refusal(HTTPStatus.NOT_FOUND, "A job's pod has no such operation.")

    def _answer_ready(self, exchange: Exchange) -> None:
        if not paths.JOB_READY.exists():
            exchange.answer(HTTPStatus.SERVICE_UNAVAILABLE, "This rank is still starting.")
            return
        exchange.answer(HTTPStatus.OK, "Ready.")
        if (asker := exchange.query.get("rank", "")) in self._ranks and not exchange.is_from_outside:
            (paths.SEEN_BY / asker).touch()

    def print_tail(self) -> None:
        """Print the end of the log for the hub, which reads it from the pod's own log after the containers end."""
        size, tail = self._log.size(), b""
        offset = max(0, size - TAIL_BYTES)
        while offset < size:
            if data := self._log.read(offset)[: size - offset]:
                tail, offset = tail + data, offset + len(data)
            else:
                tail, offset = b"", max(offset + 1, self._log.first_offset_from(offset))
        fields = {"size": size, "data": base64.b64encode(zlib.compress(tail)).decode()}
        # A long line is stored in pieces, and a message from another thread could land between them.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        print("DEVPOD-TAIL", json.dumps(fields), flush=True)
