"""Stands between one hub and the API server, and misbehaves when told to."""

import asyncio
import json
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

import aiohttp
from aiohttp import web

from sandbox.ports import LOOPBACK, url

_EXPIRED = json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}})


@dataclass(eq=False)
class _Watch:
    kind: str
    upstream: aiohttp.ClientResponse
    has_expired: bool = False


class ApiRelay:
    """A proxy for the API server that can fail requests, and stall or expire watches."""

    url: str

    def __init__(self, server: str, trust: ssl.SSLContext, seed: int) -> None:
        self._server, self._trust, self._chance = server, trust, Random(seed)
        self._loop = asyncio.new_event_loop()
        self._watches: set[_Watch] = set()
        self._pods_watched_until = 0.0
        self.status: int | None = None
        """What each new call is answered with."""
        self.stalled: frozenset[str] = frozenset()
        """The kinds whose watches are silent."""
        self.hits = Counter[str]()
        self.confirmed_pods: set[str] = set()
        """The uids of those of whose creation the hub was told."""
        self.refused_services: set[str] = set()
        """The names of those that the API server has refused."""

    @contextmanager
    def running(self) -> Iterator["ApiRelay"]:
        self._loop.run_until_complete(self._open())
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    def last_watched_pods(self) -> float:
        is_watching = any(watch.kind == "pods" for watch in self._watches.copy())
        return time.time() if is_watching else self._pods_watched_until

    def expire_watches(self) -> None:
        """End the open watches as expired. What they have not yet passed on is lost."""

        def expire() -> None:
            for watch in self._watches:
                watch.has_expired = True
                watch.upstream.close()

        self._loop.call_soon_threadsafe(expire)

    async def _open(self) -> None:
        connector = aiohttp.TCPConnector(ssl=self._trust, limit=0)
        self._client = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(
            web.Server(self._answer, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0).start()
        self.url = url(self._runner.addresses[0][1])

    async def _close(self) -> None:
        await self._runner.cleanup()
        await self._client.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        status, body = self.status, await request.read()
        # A 500 does not say whether the write was made, so half of them are.
        if status and not (status == 500 and request.method != "GET" and self._chance.random() < 0.5):
            return self._refuse(status)
        passed = ("Authorization", "Content-Type", "Accept")
        headers = {name: request.headers[name] for name in passed if name in request.headers}
        with suppress(aiohttp.ClientError, OSError):
            async with self._client.request(
                request.method, self._server + request.raw_path, headers=headers, data=body or None
            ) as upstream:
                if status:
                    return self._refuse(status)
                if "watch" in request.query and upstream.ok:
                    return await self._pass_events(request, upstream)
                answer = await upstream.read()
                if upstream.status == 201 and request.path.endswith("/pods"):
                    self.confirmed_pods.add(json.loads(answer)["metadata"]["uid"])
                if upstream.status == 403 and request.method == "POST" and request.path.endswith("/services"):
                    self.refused_services.add(json.loads(body)["metadata"]["name"])
                    self.hits["refused Service"] += 1
                return web.Response(status=upstream.status, body=answer, content_type=upstream.content_type)
        if request.transport:
            request.transport.abort()  # as the API server has
        return web.Response(status=502)

    def _refuse(self, status: int) -> web.Response:
        self.hits[str(status)] += 1
        return web.json_response({"kind": "Status", "code": status, "message": "a fault"}, status=status)

    async def _pass_events(
        self, request: web.BaseRequest, upstream: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        watch, response = _Watch(request.path.rpartition("/")[2], upstream), web.StreamResponse()
        await response.prepare(request)
        self._watches.add(watch)
        try:
            rest = b""
            async for chunk in upstream.content.iter_any():
                events, newline, rest = (rest + chunk).rpartition(b"\n")
                self.hits["held back"] += watch.kind in self.stalled
                while watch.kind in self.stalled:
                    await asyncio.sleep(0.05)
                await response.write(events + newline)
        except aiohttp.ClientError:
            if not watch.has_expired:
                raise
        finally:
            self._watches.discard(watch)
            if watch.kind == "pods":
                self._pods_watched_until = time.time()
        if watch.has_expired:
            await response.write(f"{_EXPIRED}\n".encode())
            self.hits["expired"] += 1
        return response
