"""A hub under a base path with per-user subdomains, behind a private CA, a web proxy and a load balancer."""

import json
import os
import time
from urllib.parse import urlsplit

import pytest

from tests.client.background import Background, as_on_a_new_laptop
from tests.client.relays import ConnectProxy, PrivateCa, Relay

HOST = "hub.localhost"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return PrivateCa(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def front(sandbox, ca):
    with Relay(urlsplit(sandbox.url).port, tls=ca.server_context(HOST, f"*.{HOST}")) as relay:
        yield relay


@pytest.fixture(scope="module")
def researcher(sandbox, new_user, front, ca):
    user = as_on_a_new_laptop(new_user())
    origin = f"https://{HOST}:{front.port}"
    with sandbox.configured(f"c.JupyterHub.base_url = '/lab/'\nc.JupyterHub.subdomain_host = '{origin}'"):
        user.ctl("login", f"{origin}/lab/hub/home", "--ca-file", ca.file, "--token", input=user.token)
        try:
            user.ctl("up", "--gpu", "cpu")
            yield user
        finally:
            user.ctl("down")


def test_links_lead_to_the_users_subdomain(researcher, front):
    [pod] = json.loads(researcher.ctl("ls", "--json").stdout)
    assert pod["url"].startswith(f"https://{researcher.name}.{HOST}:{front.port}/lab/user/")


def test_ssh_uploads_and_logs_go_through_https_proxy_unless_exempt(researcher, monkeypatch, tmp_path):
    (tmp_path / "note").write_text("through\n")
    monkeypatch.chdir(tmp_path)
    data = os.urandom(16 << 20)
    with ConnectProxy("jo:secret") as proxy:
        monkeypatch.setitem(researcher.env, "HTTPS_PROXY", f"http://jo:secret@127.0.0.1:{proxy.port}")
        assert researcher.ssh("cat", input=data).stdout == data
        assert len(proxy.requests) >= 2  # the ticket and the WebSocket
        assert researcher.ctl("run", "--", "cat", "note").stdout == "through\n"

        proxy.requests.clear()
        monkeypatch.setitem(researcher.env, "NO_PROXY", HOST)
        assert researcher.ssh("echo direct").stdout == "direct\n"
        assert proxy.requests == []


@pytest.mark.slow
def test_a_silent_session_outlives_a_load_balancer_that_drops_idle_ones(researcher, front, monkeypatch):
    """The generated config's keepalives, with a minute scaled to three seconds."""
    monkeypatch.setattr(front, "idle_seconds", 3)
    interval = researcher.ssh(None, "-G").stdout.partition("serveraliveinterval ")[2].split()[0]
    ssh = ("ssh", "-F", researcher.ssh_config, "-o", f"ServerAliveInterval={round(int(interval) / 20)}")
    with Background(*ssh, "devpod", "cat", env=researcher.env) as session:
        session.type("before")
        session.wait_for("before")
        time.sleep(9)
        session.type("after")
        session.wait_for("after")
