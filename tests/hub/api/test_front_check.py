"""The doctor's trial requests, through real nginx and Traefik with short limits."""

import asyncio
import zlib
from contextlib import ExitStack

import pytest
import trustme
from tornado.web import Application

from devpod_spawner.client.config import Login
from devpod_spawner.client.doctor import front
from devpod_spawner.client.transport.hub import Hub
from devpod_spawner.core.api.request_limits import RequestSettings, Throttle
from devpod_spawner.hub.api.logs import EMPTY_GZIP_BLOCK, in_gzip
from devpod_spawner.hub.pages.probes import BodySink, QuietStream
from devpod_spawner.hub.upstream.gate import THROTTLE_KEY
from sandbox.services.fronts import running_front
from tests.lab.doctor.findings import Findings
from tests.support.free_ports import free_ports


@pytest.fixture
async def examine(tmp_path, monkeypatch):
    monkeypatch.setattr(front, "DEEP_SECONDS", 3)
    inner, outer = free_ports(2)
    routes = [("/hub/devpod/echo/body", BodySink), ("/hub/devpod/echo/quiet", QuietStream)]
    application = Application(routes, xsrf_cookies=True, **{THROTTLE_KEY: Throttle(RequestSettings())})
    server = application.listen(inner, "127.0.0.1")
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")

    def through(kind, **limits):
        url = f"https://localhost:{outer}/" if kind else f"http://localhost:{inner}/"
        with ExitStack() as stack:
            if kind:
                stack.enter_context(
                    running_front(kind, outer, inner, "localhost", tmp_path / "tls.pem", **limits)
                )
            check = front.FrontCheck(Hub(Login(url, None, str(tmp_path / "ca.pem"))), url, deep=True)
            return Findings(check.findings(lambda note: None))

    yield lambda kind=None, **limits: asyncio.to_thread(through, kind, **limits)
    server.stop()


async def test_with_no_front_nothing_is_waited_for(examine):
    (await examine()).one("ok", "ok", "No ingress")


@pytest.mark.root
async def test_nginx_limits_bodies_and_cuts_quiet_streams(examine):
    found = await examine("nginx", seconds=2)
    found.one("warning", "body_limit", "2 MiB, and takes one of 1 MiB", "proxy-body-size")
    found.one("fault", "quiet_streams_cut", "about 2 s", "proxy-read-timeout")
    assert len(found) == 2


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "limits", "expected"),
    [
        ("traefik", {"seconds": 1}, ("warning", "slow_bodies_cut", "readTimeout")),
        ("traefik", {}, ("ok", "ok", "passes large requests")),
        ("nginx", {"body_size": "0"}, ("ok", "ok", "passes large requests")),
        ("nginx", {"body_size": "8m"}, ("warning", "body_limit", "64 MiB")),
        ("nginx", {"body_size": "1k"}, ("fault", "body_limit", "16 KiB")),
    ],
)
async def test_other_limits_are_told_apart(examine, kind, limits, expected):
    found = await examine(kind, **limits)
    found.one(*expected)
    assert len(found) == 1


def test_the_usual_minute_of_silence_is_only_a_warning():
    assert [front.judge_silence("hub", seconds).status for seconds in (30, 60)] == ["fault", "warning"]


async def test_a_followed_logs_heartbeat_adds_nothing_to_its_text():
    async def text():
        for chunk in (b"one\n", b"", b"two"):
            yield chunk

    unpacker = zlib.decompressobj(wbits=31)
    shown = [unpacker.decompress(chunk + EMPTY_GZIP_BLOCK * 2) async for chunk in in_gzip(text())]
    assert (shown, unpacker.eof) == ([b"", b"one\n", b"", b"two", b""], True)
