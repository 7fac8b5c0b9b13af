"""The real sidecar before a real app, with the test in the places of the hub and the proxy."""

import hashlib
import json
import socket
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sandbox.ports import is_listening
from tests.agent.local_pod import LocalPod, sign
from tests.support import small_app, unique, wait_until
from tests.support.free_ports import free_ports

HOST, LINK = "app.hub.test", "https://hub.test/hub/devpod/shared/ada/default/7860"
OWN_ORIGIN = {"origin": f"https://{HOST}", "host": HOST, "prefix": "/"}
UNDER_A_PATH = {"origin": "", "host": "", "prefix": "/devpod-port/abc/"}


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory(prefix="pod") as folder:
        pod = LocalPod(Path(folder))
        try:
            pod.app_port, pod.silent_port = free_ports(2)
            pod.start(sys.executable, "-I", small_app.__file__, str(pod.app_port))
            pod.sidecar = pod.serve("sidecar")
            wait_until(lambda: is_listening(pod.app_port))
            yield pod
        finally:
            pod.stop()


def share(site, address=OWN_ORIGIN, **changes):
    usual = {"id": unique("s"), "port": site.app_port, "until": time.time() + 3600, "link": LINK}
    return usual | address | changes


def tell(site, *ports, jupyterlab=()):
    with site.http("activity") as hub:
        return (
            hub.put("guests", json={"ports": ports, "jupyterlab": dict(jupyterlab)}).raise_for_status().json()
        )


def send(site, path, cookie="", method="GET", headers=(), **options):
    headers = {"Host": HOST, "Cookie": cookie} | dict(headers)
    return httpx.request(method, site.url + path, headers=headers, trust_env=False, timeout=60, **options)


def entrance(site, listed, **changes):
    ticket = sign(site.hub_key, use=f"share {listed['id']}", once=unique("n"))
    query = httpx.QueryParams({"share": listed["id"], "token": ticket} | changes)
    return f"{listed['prefix'][1:]}.devpod-guest?{query}"


def sign_in(site, listed, cookie=""):
    return send(site, entrance(site, listed), cookie).headers["set-cookie"].partition(";")[0]


def open_socket(site, cookie, origin=f"https://{HOST}"):
    line = socket.create_connection(("127.0.0.1", site.agent_port))
    headers = {"Cookie": cookie}
    return connect(
        f"ws://{HOST}/socket", sock=line, origin=origin, additional_headers=headers, open_timeout=60
    )


def shouts(websocket):
    websocket.send("hello")
    return websocket.recv(60) == "HELLO"


def test_a_guest_signs_in_once_and_comes_back_to_the_same_page(site):
    tell(site, listed := share(site))
    assert send(site, "plot?x=1").headers["location"] == f"{LINK}?path=plot%3Fx%3D1"
    assert send(site, "plot", method="POST").status_code == 403
    answer = send(site, way_in := entrance(site, listed, next="plot?x=1"))
    assert answer.headers["location"] == "/plot?x=1"
    cookie, _, attributes = answer.headers["set-cookie"].partition("; ")
    assert cookie.startswith("__Host-")
    assert attributes == "Path=/; HttpOnly; SameSite=Lax; Secure"
    assert send(site, "plot?x=1", cookie).json()["uri"] == "/plot?x=1"
    assert "only once" in send(site, way_in).text


@pytest.mark.parametrize("given", ["//other.test/", "/\\other.test", "\t/other.test", "a\r\nSet-Cookie: b=c"])
def test_the_entrance_leads_nowhere_else(site, given):
    tell(site, listed := share(site))
    location = send(site, entrance(site, listed, next=given)).headers["location"]
    assert location[1] not in "/\\"
    assert location.isprintable()


def test_a_ticket_and_a_cookie_open_only_their_own_share(site):
    other = share(site, {"origin": "https://b.hub.test", "host": "b.hub.test", "prefix": "/"})
    tell(site, listed := share(site), other)
    cookie = sign_in(site, listed)
    assert send(site, "x", cookie, headers={"Host": "b.hub.test"}).status_code == 302
    assert send(site, entrance(site, other)).status_code == 403
    assert send(site, entrance(site, listed, token=sign(site.hub_key))).status_code == 403
    ticket = {"X-Devpod-Ticket": sign(site.hub_key, use=f"share {listed['id']}"), "Host": "pod"}
    for path in ("", "-/guests", "-/activity"):
        assert send(site, path, cookie, headers=ticket).status_code == 403
    for path in ("-/activity", "-/guests", "user/ada/proxy/2222/"):
        assert send(site, path, cookie).json()["port"] == site.app_port


def test_the_app_gets_none_of_the_guests_credentials_and_signing_out_counts(site):
    tell(site, listed := share(site))
    session = "jupyterhub-session-id=1"
    cookie = sign_in(site, listed, session)
    seen = send(site, "x", f"{cookie}; {session}; __Host-jupyterhub-hub-login=2; theme=dark").json()[
        "headers"
    ]
    assert seen["Cookie"] == "theme=dark"
    assert seen["X-Gradio-Server"] == f"https://{HOST}"
    assert send(site, "x", cookie).status_code == 302


def test_pages_of_other_subdomains_cannot_use_the_guests_cookie(site):
    tell(site, listed := share(site))
    cookie = sign_in(site, listed)
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(site, cookie, "https://eve.hub.test")
    for method, place, status in (
        ("POST", "document", 403),
        ("GET", "iframe", 403),
        ("GET", "document", 200),
    ):
        headers = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": place}
        assert send(site, "x", cookie, method, headers).status_code == status


def test_bodies_pass_whole_and_a_prefix_is_taken_off_and_put_back(site):
    tell(site, listed := share(site, UNDER_A_PATH))
    cookie, body = sign_in(site, listed), bytes(range(256)) * 20_000
    for content in (body, iter([body[:7], body[7:]])):
        seen = send(site, "devpod-port/abc/up", cookie, "POST", content=content).json()
        assert (seen["uri"], seen["sha256"]) == ("/up", hashlib.sha256(body).hexdigest())
    assert seen["headers"]["X-Forwarded-Prefix"] == "/devpod-port/abc"
    assert send(site, "devpod-port/abc/moved", cookie).headers["location"] == "/devpod-port/abc/there"


def test_a_form_reaches_the_app_whole(site):
    tell(site, listed := share(site))
    answer = send(site, "login", sign_in(site, listed), "POST", data={"ticket": "7", "name": "ada"})
    assert answer.json()["sha256"] == hashlib.sha256(b"ticket=7&name=ada").hexdigest()


def test_an_app_that_is_not_running_is_named(site):
    tell(site, listed := share(site, port=site.silent_port))
    answer = send(site, "", sign_in(site, listed))
    assert answer.status_code == 502
    assert f"port {site.silent_port}" in answer.text


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_an_ended_share_loses_its_open_connections_and_no_other_does(site, how):
    tell(site, ending := share(site), staying := share(site))
    cookie = sign_in(site, ending)
    headers = {"Host": HOST, "Cookie": cookie}
    with (
        open_socket(site, cookie) as cut,
        open_socket(site, sign_in(site, staying)) as kept,
        httpx.stream("GET", f"{site.url}stream", headers=headers, trust_env=False, timeout=60) as stream,
    ):
        lines = stream.iter_lines()
        assert shouts(cut)
        assert next(lines) == "first"
        tell(site, staying, *[ending | {"until": time.time() + 0.3}] * (how == "expired"))
        with pytest.raises(ConnectionClosed):
            cut.recv(60)
        with pytest.raises(httpx.RemoteProtocolError):
            next(lines)
        assert shouts(kept)
    assert send(site, "x", cookie).status_code == 302


def test_guests_stay_signed_in_when_the_sidecar_restarts(site):
    tell(site, listed := share(site))
    cookie = sign_in(site, listed)
    site.sidecar.kill()
    site.sidecar.wait()
    site.sidecar = site.serve("sidecar")
    assert send(site, "x", cookie).status_code == 200


def test_jupyter_is_given_its_guests(site):
    assert tell(site, jupyterlab={"grace": 5.0}) == {"jupyter_is_guarded": False}
    assert json.loads((site.root / "guests.json").read_text()) == {"grace": 5.0}
    tell(site)
    assert json.loads((site.root / "guests.json").read_text()) == {}
