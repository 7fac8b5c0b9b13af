"""The ProxyCommand against another implementation of WebSockets."""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve
from websockets.utils import accept_key

from devpod_spawner.client.transport import masking, websocket
from tests.client.relays import ConnectProxy, Relay
from tests.client.scripted import DEVPODCTL, NOON, TOKEN, ctl, in_turn, job, pod, refusal

TICKET_ROUTE = "POST pods/default/ticket"


def echo(connection):
    with suppress(ConnectionClosed):
        for message in connection:
            connection.send(message)


def greet(connection):
    connection.send(b"hello")


def ticket(port, origin="http://127.0.0.1"):
    return {"url": f"{origin}:{port}/ssh/", "ticket": "a.b"}


def with_pings_every(seconds):
    code = (
        "from devpod_spawner.client import main; from devpod_spawner.client.transport import websocket; "
        f"websocket.PING_SECONDS = {seconds}; main.main()"
    )
    return [sys.executable, "-c", code]


@pytest.fixture
def sidecar(signed_in):
    """Starts a WebSocket server, points tickets at it, and returns its port."""
    with ExitStack() as stack:

        def start(handler, **options):
            options = {"max_size": 1 << 20, "ping_interval": None} | options
            server = stack.enter_context(serve(handler, "127.0.0.1", 0, **options))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            port = server.socket.getsockname()[1]
            signed_in.routes[TICKET_ROUTE] = ticket(port)
            return port

        yield start


@contextmanager
def proxy(*options, command=(DEVPODCTL,), host="devpod"):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*command, "proxy", *options, host], stdin=pipe, stdout=pipe, stderr=pipe
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def round_trip(process, data):
    writer = threading.Thread(target=lambda: (process.stdin.write(data), process.stdin.flush()), daemon=True)
    writer.start()
    return process.stdout.read(len(data))


@pytest.mark.parametrize("size", [0, 1, 3, 4, 125, 16 * 1024 - 1, 16 * 1024, 65537])
def test_every_way_of_masking_agrees_with_the_definition(size):
    data, key = random.Random(size).randbytes(size), b"\x00\x80\xff\x5a"
    expected = bytes(byte ^ key[index % 4] for index, byte in enumerate(data))
    assert masking.mask(data, key) == masking.mask_by_table(data, key) == expected


def test_bytes_of_every_frame_size_pass_unchanged(sidecar):
    sidecar(echo)
    with proxy() as process:
        for size in (1, 125, 126, 65535, 65536, 5 << 20):
            data = random.Random(size).randbytes(size)
            assert round_trip(process, data) == data
        process.stdin.close()
        assert (process.wait(10), process.stderr.read()) == (0, b"")


def test_both_directions_at_once_through_tls_a_proxy_and_a_subdomain(
    sidecar, signed_in, private_ca, monkeypatch
):
    port = sidecar(echo, ping_interval=0.05)
    with Relay(port, tls=private_ca.server_context("*.hub.invalid")) as front, ConnectProxy() as web_proxy:
        signed_in.routes[TICKET_ROUTE] = ticket(front.port, "https://ada.hub.invalid")
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{web_proxy.port}")
        with proxy("--ca-file", private_ca.file, command=with_pings_every(0.001)) as process:
            data = os.urandom(48 << 20)
            assert round_trip(process, data) == data
    assert web_proxy.hosts == {"ada.hub.invalid"}


def test_the_pod_gets_the_ticket_and_not_the_token(sidecar, signed_in):
    def reply_with_headers(connection):
        connection.send([b"", str(connection.request.headers).encode()])  # in fragments

    signed_in.keeps_connections = True  # but the pod is at another address
    sidecar(reply_with_headers)
    with proxy(host="'devpod'") as process:
        headers = process.stdout.read().decode()
    assert "X-Devpod-Ticket: a.b" in headers
    assert TOKEN not in headers


@pytest.mark.parametrize(("hub_keeps_it", "connections"), [(True, 1), (False, 2)])
def test_the_websocket_takes_over_the_tickets_connection_if_it_is_open(signed_in, hub_keeps_it, connections):
    def accept(request):
        key = accept_key(request.headers["Sec-WebSocket-Key"]).encode()
        return b"HTTP/1.1 101 X\r\nSec-WebSocket-Accept: %b\r\n\r\n\x82\x05hello\x88\x00" % key

    signed_in.keeps_connections = hub_keeps_it
    signed_in.routes |= {TICKET_ROUTE: {"url": "/ssh/", "ticket": "a.b"}, "GET /ssh/": accept}
    with proxy() as process:
        assert process.stdout.read() == b"hello"
    [asked], [upgraded] = signed_in.seen(TICKET_ROUTE), signed_in.seen("GET /ssh/")
    assert len({asked.client, upgraded.client}) == connections
    assert "Authorization" not in upgraded.headers


def test_the_compiled_masker_is_found():
    assert masking._bulk_masker().__name__ == "apply_mask"


def test_pings_are_answered(sidecar):
    sidecar(lambda connection: connection.send(b"%d" % connection.ping(b"there?").wait(10)))
    with proxy() as process:
        assert process.stdout.read() == b"1"


@pytest.mark.parametrize(("ping_seconds", "survives"), [(0.05, True), (600, False)])
def test_a_silent_session_outlives_a_proxy_that_drops_idle_ones(sidecar, signed_in, ping_seconds, survives):
    """The second case shows that the proxy does drop."""
    assert websocket.PING_SECONDS <= 60 / 2, "real proxies drop a connection after a minute"
    with Relay(sidecar(echo), idle_seconds=2.5) as balancer:
        signed_in.routes[TICKET_ROUTE] = ticket(balancer.port)
        with proxy(command=with_pings_every(ping_seconds)) as process:
            assert round_trip(process, b"before") == b"before"
            if survives:
                time.sleep(3.5)
                assert round_trip(process, b"after") == b"after"
            else:
                assert process.wait(30) == 1
                assert b"connection to the pod was lost" in process.stderr.read()


def test_it_imports_no_library_and_none_of_the_slow_standard_modules(sidecar):
    sidecar(greet)
    with proxy(command=[sys.executable, "-X", "importtime", DEVPODCTL]) as process:
        assert process.stdout.read() == b"hello"
        log = process.stderr.read().decode().partition("| site\n")[2]
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert imported - sys.stdlib_module_names == {"devpod_spawner"}
    assert not imported & {"asyncio", "dataclasses", "logging", "subprocess", "typing"}


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (
            pod(stage="stopping", reason="expired", message="Its time was up."),
            "Pod default was stopped. Its time was up. To start it again: devpodctl up",
        ),
        (pod(stage="stopping") | {"resize": {"state": "stopping"}}, "comes back by itself."),
        (pod(restarts=1, notices=["The pod restarted. It ran out of memory."]), "It ran out of memory."),
        (refusal(404, "no_such_pod"), "no longer runs (failed). It reached its time limit."),
    ],
)
def test_an_end_that_ssh_did_not_ask_for_is_explained(sidecar, signed_in, status, said):
    sidecar(greet)
    signed_in.routes["GET pods/default"] = status
    signed_in.routes["GET jobs/default"] = job(state="failed", message="It reached its time limit.")
    with proxy() as process:
        assert said in process.stderr.read().decode()


def test_a_route_that_is_not_there_yet_is_retried(sidecar, signed_in):
    statuses = [404, 503]
    sidecar(
        greet,
        process_request=lambda connection, _: connection.respond(statuses.pop(), "") if statuses else None,
    )
    with proxy() as process:
        assert process.stdout.read() == b"hello"


def test_the_pods_refusal_is_shown_as_plain_text(sidecar):
    sidecar(greet, process_request=lambda connection, _: connection.respond(403, "Ticket \x1b[2Jexpired.\n"))
    assert r"Ticket \x1b[2Jexpired." in ctl("proxy", "devpod", code=1).stderr


def test_a_stopped_pod_is_started_only_for_those_who_opted_in(sidecar, signed_in):
    port, stopped = sidecar(greet), refusal(409, "pod_stopped")
    signed_in.routes["POST pods/train/ticket"] = stopped
    assert "devpodctl up train" in ctl("proxy", "devpod-train", code=1).stderr
    assert signed_in.seen("POST pods") == []

    ctl("config", "--auto-start")
    signed_in.routes["POST pods/train/ticket"] = in_turn(stopped, refusal(409, "pod_starting"), ticket(port))
    # It is still on its way down, and then another connection starts it first.
    signed_in.routes["POST pods"] = in_turn(refusal(409, "pod_stopping"), refusal(409, "pod_exists"))
    signed_in.routes["GET pods/train"] = pod(state="starting", message="Pulling the image")
    with proxy(host="devpod-train") as process:
        assert process.stdout.read() == b"hello"
        assert b"Pulling the image" in process.stderr.read()
    assert [request.body for request in signed_in.seen("POST pods")] == [{"name": "train"}] * 2


def test_a_connection_starts_a_pod_on_the_workspace_that_it_had(signed_in):
    signed_in.routes[TICKET_ROUTE] = refusal(409, "pod_stopped")
    signed_in.routes["GET pods/default"] = pod(state="stopped", reason="stopped", request={"disk": "thesis"})
    signed_in.routes["POST pods"] = 202, pod(state="starting")
    assert "Start it with: devpodctl up --again" in ctl("proxy", "devpod", code=1).stderr
    ctl("config", "--auto-start")
    ctl("proxy", "devpod", code=1)
    assert [request.body for request in signed_in.seen("POST pods")] == [{"name": "default", "again": True}]


@pytest.mark.parametrize("reason", ["idle", "culled_by_admin"])
def test_an_editor_that_reconnects_does_not_undo_a_cull(signed_in, reason):
    ctl("config", "--auto-start")
    signed_in.routes[TICKET_ROUTE] = refusal(409, "pod_stopped")
    signed_in.routes["POST pods"] = 202, pod(state="starting")
    ended = pod(state="stopped", reason=reason, message="It was taken back.")
    signed_in.routes["GET pods/default"] = in_turn(pod(state="running", stage="stopping"), ended)
    for hours_ago, starts in ((0, 0), (4, 1)):
        at = (datetime.now(UTC) - timedelta(hours=hours_ago)).isoformat()
        signed_in.routes["GET history"] = [{"kind": "pod", "name": "default", "ended_at": at}]
        assert "It was taken back." in ctl("proxy", "devpod", code=1).stderr
        assert len(signed_in.seen("POST pods")) == starts


def test_a_start_that_fails_is_reported_and_not_repeated(signed_in):
    ctl("config", "--auto-start")
    signed_in.routes[TICKET_ROUTE] = refusal(409, "pod_stopped")
    signed_in.routes["POST pods"] = 202, pod(state="starting")
    signed_in.routes["GET pods/default"] = pod(state="failed", reason="no_image", message="No such image.")
    assert "No such image." in ctl("proxy", "devpod", code=1).stderr
    assert len(signed_in.seen("POST pods")) == 1


def test_a_pod_that_fails_just_after_its_ticket_is_not_started_again(sidecar, signed_in):
    ctl("config", "--auto-start")
    port = sidecar(greet, process_request=lambda connection, _: connection.respond(503, ""))
    signed_in.routes[TICKET_ROUTE] = in_turn(ticket(port), refusal(409, "pod_stopped"))
    signed_in.routes["GET pods/default"] = pod(state="failed", reason="cannot_start", message="No Python.")
    assert "No Python." in ctl("proxy", "devpod", code=1).stderr
    assert signed_in.seen("POST pods") == []


def test_a_mistyped_host_starts_nothing(signed_in):
    ctl("config", "--auto-start")
    signed_in.routes["POST pods/trian/ticket"] = refusal(404, "no_such_pod", "You have no pod trian.")
    signed_in.routes["POST jobs/trian/ticket"] = refusal(404, "no_such_job")
    assert "no pod trian" in ctl("proxy", "devpod-trian", code=1).stderr
    assert signed_in.seen("POST pods") == []


@pytest.mark.parametrize(("host", "rank"), [("devpod-j1", 0), ("devpod-j1_3", 3)])
def test_a_jobs_id_is_a_host_too(sidecar, signed_in, host, rank):
    signed_in.routes |= {
        "POST pods/j1/ticket": refusal(404, "no_such_pod"),
        "POST jobs/j1/ticket": in_turn(refusal(409, "job_not_running"), ticket(sidecar(greet))),
        "GET jobs/j1": job(state="queued"),
    }
    with proxy(host=host) as process:
        assert process.stdout.read() == b"hello"
    assert signed_in.seen("POST jobs/j1/ticket")[-1].body == {"rank": rank}

    signed_in.routes["POST jobs/j1/ticket"] = refusal(409, "job_not_running", "It has ended.")
    signed_in.routes["GET jobs/j1"] = job(state="failed", finished_at=NOON)
    assert "It has ended." in ctl("proxy", host, code=1).stderr


@pytest.mark.parametrize("arguments", [[], ["--help"], ["--hub", "x"], ["--what", "x", "devpod"]])
def test_bad_usage(arguments):
    assert "Usage" in ctl("proxy", *arguments, code=2).stderr
