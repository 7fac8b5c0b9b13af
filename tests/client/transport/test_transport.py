import socket
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from devpod_spawner.client import Client, DevPodError, NotSignedIn, Unreachable
from devpod_spawner.client.transport.network import connect, proxy_for
from tests.client.relays import ConnectProxy, Relay
from tests.client.scripted import TOKEN, ScriptedHub, chunked, ctl, in_turn, pod, refusal


@pytest.fixture
def tls_front(hub, private_ca):
    with Relay(hub.port, tls=private_ca.server_context("hub.localhost", "hub.invalid")) as front:
        yield front


def test_a_private_ca_is_needed_once_and_remembered(hub, tls_front, private_ca, tmp_path):
    url = f"https://hub.localhost:{tls_front.port}/base/"
    assert "--ca-file" in ctl("login", url, "--token", TOKEN, code=1).stderr
    assert hub.requests == []
    download = tmp_path / "ca.pem"
    download.write_bytes(private_ca.file.read_bytes())
    ctl("login", url, "--token", TOKEN, "--ca-file", download)
    download.unlink()
    assert Client().whoami().name == "ada"
    assert hub.requests[-1].path == "/base/hub/api/devpod/v1/me"


def test_ssl_cert_file_is_honoured(tls_front, private_ca):
    url = f"https://hub.localhost:{tls_front.port}/"
    assert "ada" in ctl("login", url, "--token", TOKEN, env={"SSL_CERT_FILE": str(private_ca.file)}).stdout


def test_a_certificate_for_another_name_is_refused(hub, tls_front, private_ca):
    with pytest.raises(DevPodError, match="mismatch"):
        Client(f"https://other.localhost:{tls_front.port}", TOKEN, ca_file=private_ca.file).whoami()
    assert hub.requests == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_proxy_with_a_password_never_sees_the_token(tls_front, private_ca, monkeypatch, scheme):
    tls = private_ca.server_context("localhost") if scheme == "https" else None
    client = Client(f"https://hub.invalid:{tls_front.port}", TOKEN, ca_file=private_ca.file)
    with ConnectProxy("jo:p@ss", tls=tls) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://jo:p%40ss@localhost:{proxy.port}")
        assert client.whoami().name == "ada"
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://jo:wrong@localhost:{proxy.port}")
        with pytest.raises(DevPodError, match="407") as refused:
            client.whoami()
    assert "wrong" not in refused.value.message
    assert TOKEN not in "".join(proxy.requests)


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://hub.example.org", False),
        ("", "http://hub.example.org", True),
        ("*", "https://hub.example.org", True),
        ("a.b, Example.org", "https://hub.example.org", True),
        (".example.org", "https://ada.hub.example.org", True),
        ("*.example.org", "https://hub.example.org", True),
        ("ample.org", "https://hub.example.org", False),
        ("example.org:8443", "https://hub.example.org:8443", True),
        ("example.org:8443", "https://hub.example.org", False),
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("10.0.0.0/8", "https://hub.example.org", False),
        ("::1", "https://[::1]", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(urlsplit(url)) is None) == is_direct


def test_a_redirect_is_reported_and_not_followed(signed_in):
    with ScriptedHub() as elsewhere:
        location = f"{elsewhere.url}hub/api/devpod/v1/me".encode()
        signed_in.routes["GET me"] = b"HTTP/1.1 301 Moved\r\nLocation: %b\r\n\r\n" % location
        with pytest.raises(DevPodError, match=f"redirects to {elsewhere.url}"):
            Client().whoami()
        assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("answer", "kind", "reason"),
    [
        (refusal(409, "busy"), DevPodError, "busy"),
        ((403, {"status": 403, "message": "Forbidden"}), NotSignedIn, "not_signed_in"),
        ((404, {"status": 404, "message": "Not Found"}), DevPodError, "not_a_hub"),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>Hotel wifi</html>", DevPodError, "not_a_hub"),
        (b"HTTP/1.1 302 Found\r\nLocation: /hub/login\r\n\r\n", DevPodError, "not_a_hub"),
        (b"HTTP/1.1 500 Oops\r\n\r\n<html>", DevPodError, "hub_error"),
        (b"HTTP/1.1 503 Busy\r\n\r\n<html>", Unreachable, "unreachable"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", Unreachable, "unreachable"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", Unreachable, "unreachable"),
        (b"HTTP/1.1 200 OK\r\nContent-Le", Unreachable, "unreachable"),
        (chunked(b"{}", whole=False), Unreachable, "unreachable"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 500 Oops\r\n\r\n", DevPodError, "hub_error"),
        (b"SSH-2.0-OpenSSH\r\n", Unreachable, "unreachable"),
        (b"", Unreachable, "unreachable"),
        ({"hello": 1}, DevPodError, "bad_answer"),
    ],
)
def test_every_bad_answer_is_a_named_error(signed_in, answer, kind, reason):
    signed_in.routes["GET me"] = answer
    with pytest.raises(kind) as raised:
        Client().whoami()
    assert raised.value.reason == reason


def test_a_closed_port_and_a_silent_one_are_unreachable():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{server.getsockname()[1]}", TOKEN, timeout=0.2)
        with pytest.raises(Unreachable, match="refused"):
            client.whoami()
        server.listen()
        with pytest.raises(Unreachable, match="timed out"):
            client.whoami()


def test_a_refusal_that_comes_before_the_upload_ends_is_read():
    def refuse():
        with server.accept()[0] as client:
            client.recv(1)
            client.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=refuse, daemon=True).start()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        with closing(connect(url, None, 30)) as connection:
            assert connection.request("PUT", url, {}, [bytes(2**20)] * 64, 64 * 2**20).status == 413


def test_names_and_tokens_cannot_change_the_request(signed_in):
    with pytest.raises(DevPodError):
        Client().down("../token?x")
    assert signed_in.requests[0].route == "GET pods/..%2Ftoken%3Fx"
    with pytest.raises(DevPodError):
        Client().down("..")
    with pytest.raises(NotSignedIn):
        Client(signed_in.url, "a\r\nX-Other: b")
    assert len(signed_in.requests) == 1


def test_a_wait_outlasts_a_hub_restart(signed_in):
    signed_in.routes["POST pods"] = 202, pod(state="starting")
    signed_in.routes["GET pods/default"] = in_turn((503, None), pod())
    assert Client().up().state == "running"
