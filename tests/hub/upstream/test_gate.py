"""The gate before a plain Tornado server, for what a proxy or an HTTP library would hide."""

import asyncio
import json
from contextlib import AsyncExitStack, closing

import pytest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler, stream_request_body

from devpod_spawner.core.api.request_limits import RequestSettings, Throttle
from devpod_spawner.core.units import MIB
from devpod_spawner.hub.throttled import Throttled
from devpod_spawner.hub.upstream import gate
from sandbox.ports import LOOPBACK

OURS, OTHER = "/hub/api/devpod/v1/size", "/hub/api/size"
LIMITS = RequestSettings(max_other_body="2Mi", at_once=2)


class Size(RequestHandler):
    def post(self):
        self.write({"size": len(self.request.body)})


@stream_request_body
class Upload(RequestHandler):
    size = 0

    def data_received(self, chunk):
        self.size += len(chunk)

    def post(self):
        self.write({"size": self.size})


class Held(Throttled):
    async def post(self):
        await self.settings["held"].get()


class Failing(Throttled):
    def post(self):
        raise RuntimeError


class Connection:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, path, *headers, body=b""):
        self.writer.write(
            "\r\n".join((f"POST {path} HTTP/1.1", "Host: hub", *headers, "", "")).encode() + body
        )

    async def answer(self):
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        self.headers = dict(line.split(": ", 1) for line in lines)
        body = await self.reader.readexactly(int(self.headers["Content-Length"]))
        return int(status.split()[1]), json.loads(body) if body.startswith(b"{") else None

    async def post(self, path, size=0):
        self.send(path, f"Content-Length: {size}", body=bytes(size))
        return await self.answer()


@pytest.fixture
def held():
    return asyncio.Queue()


@pytest.fixture
async def connect(held, monkeypatch):
    monkeypatch.setattr(gate, "MOST_HELD", 2 * MIB)
    monkeypatch.setattr(gate, "LINGER_SECONDS", 60)
    routes = [(".*/size", Size), (".*/upload", Upload), (".*/held", Held), (".*/failing", Failing)]
    application = Application(routes, held=held, **{gate.THROTTLE_KEY: Throttle(LIMITS)})
    gate.put_gate_before(application, "/hub/", LIMITS)
    server, sockets = HTTPServer(application), bind_sockets(0, LOOPBACK)
    server.add_sockets(sockets)
    async with AsyncExitStack() as stack:
        stack.callback(server.stop)
        stack.push_async_callback(server.close_all_connections)

        async def open_one():
            reader, writer = await asyncio.open_connection(*sockets[0].getsockname())
            return Connection(reader, stack.enter_context(closing(writer)))

        yield open_one


@pytest.mark.parametrize(("path", "limit"), [(OURS, MIB), (OTHER, 2 * MIB)])
async def test_one_byte_too_many_is_refused_and_the_connection_goes_on(connect, path, limit):
    connection = await connect()
    status, error = await connection.post(path, limit + 1)
    assert (status, error["reason"]) == (413, "too_large")
    assert f"{limit // MIB} MiB at most" in error["message"]
    assert await connection.post(path, limit) == (200, {"size": limit})


@pytest.mark.parametrize("more", [(), ("Expect: 100-continue",)])
@pytest.mark.parametrize("size", [MIB + 1, 2**40])
async def test_a_declared_size_is_refused_before_any_of_the_body(connect, size, more):
    connection = await connect()
    connection.send(OURS, f"Content-Length: {size}", *more)
    assert (await connection.answer())[0] == 413


async def test_an_undeclared_size_is_refused_before_its_end(connect):
    connection = await connect()
    connection.send(
        OURS, "Transfer-Encoding: chunked", body=b"%x\r\n%b\r\n" % (MIB // 2, bytes(MIB // 2)) * 3
    )
    assert (await connection.answer())[0] == 413


async def test_stalled_bodies_give_way_to_a_new_one(connect):
    stalled = [await connect(), await connect()]
    for connection in stalled:
        connection.send(OTHER, f"Content-Length: {2 * MIB}", body=bytes(2 * MIB - 1))
    answers = [asyncio.create_task(each.answer()) for each in stalled]
    await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
    assert await (await connect()).post(OURS, MIB) == (200, {"size": MIB})
    for connection, answer in zip(stalled, answers, strict=True):
        if not answer.done():
            connection.writer.write(b"x")
    assert 429 in [status for status, _ in await asyncio.gather(*answers)]


async def test_an_operators_streaming_handler_keeps_its_own_limit(connect):
    assert await (await connect()).post("/hub/upload", 3 * MIB) == (200, {"size": 3 * MIB})


async def test_open_requests_are_counted_until_they_end_however_they_end(connect, held):
    for _ in range(LIMITS.at_once + 1):
        assert (await (await connect()).post("/hub/failing"))[0] == 500
    connections = [await connect() for _ in range(LIMITS.at_once + 1)]
    posts = [asyncio.create_task(each.post("/hub/held")) for each in connections]
    (refused,), waiting = await asyncio.wait(posts, return_when=asyncio.FIRST_COMPLETED)
    assert (refused.result()[0], refused.result()[1]["reason"]) == (429, "too_many_requests")
    assert connections[posts.index(refused)].headers["Retry-After"] == "1"
    for _ in range(LIMITS.at_once + 1):
        held.put_nowait(None)
    assert await asyncio.gather(*waiting) == [(200, None)] * LIMITS.at_once
    assert await connections[0].post("/hub/held") == (200, None)
