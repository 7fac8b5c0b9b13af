"""What the doctor finds on a user's machine, and who may ask for more."""

import json
import socket
import ssl
import sys
from datetime import UTC, datetime
from pathlib import Path

import trustme

from devpod_spawner import Client
from tests.client.relays import ConnectProxy, PrivateCa, Relay
from tests.client.scripted import ScriptedHub
from tests.lab.doctor.findings import Findings, diagnose, examine, port_of
from tests.support.breakage import Front

USERS_CHECKS = {"hub", "login", "keys", "websocket", "ssh", "front"}


def new_token(hub, admin, name, **body):
    return hub.hub_api(admin, "POST", f"users/{name}/tokens", json=body).raise_for_status().json()["token"]


def test_a_healthy_hub_has_no_fault_and_a_user_sees_only_their_own_checks(admin, ada):
    own = Findings(json.loads(ada.ctl("doctor", "--json").stdout))
    assert own.of("ok") == {(check, "ok") for check in USERS_CHECKS}
    assert len(own) == len(USERS_CHECKS)

    shown = admin.ctl("doctor").stdout
    assert "Fix: Set JupyterHub.subdomain_host" in shown
    found = examine(admin)
    assert not found.of("fault") | found.of("skipped")
    found.one("warning", "no_subdomains")
    found.one("warning", "not_checked", "accept_unenforced_network_policies")
    found.one("warning", "gpus_not_offered", "node1")
    for check in ("rbac", "storage", "pod_security", "culler", "oauth"):
        assert (check, "ok") in found.of("ok")


def test_the_clusters_checks_are_for_admins_of_the_whole_hub(hub, admin, ada, laptop):
    for path in ("admin/doctor", "admin/doctor/probes"):
        assert ada.api.post(path).status_code == 403
    refused = ada.ctl("doctor", "--deep", check=False)
    assert refused.returncode == 1
    assert "Ask an administrator" in refused.stdout

    usual = ["custom:devpod:work!user", "custom:devpod:keys!user"]
    for more in ([], ["admin-ui", f"read:servers!user={ada.name}"]):
        client = Client(hub.url, new_token(hub, admin, "admin", scopes=usual + more))
        Findings(client.doctor()).one("skipped", "not_admin", "login --admin")
    reader = Client(hub.url, new_token(hub, admin, "admin", scopes=[*usual, "admin-ui", "read:servers"]))
    found = Findings(reader.doctor(deep=True))
    assert ("rbac", "ok") in found.of("ok")
    found.one("fault", "not_admin", "admin:servers")


def test_logins_that_are_missing_refused_ending_or_damaged(hub, admin, ada, laptop, monkeypatch):
    monkeypatch.setenv("DEVPOD_TOKEN", "not-the-token")
    found = diagnose()
    found.one("fault", "token_refused", "DEVPOD_TOKEN")
    assert "not-the-token" not in repr(found)
    monkeypatch.setenv("DEVPOD_TOKEN", new_token(hub, admin, ada.name, expires_in=3600))
    diagnose().one("warning", "token_expiring", "devpodctl login")

    monkeypatch.delenv("DEVPOD_TOKEN")
    monkeypatch.delenv("DEVPOD_URL")
    diagnose().one("fault", "not_signed_in", "devpodctl login URL")
    found = diagnose(hub.url)
    found.one("fault", "not_signed_in", f"devpodctl login {hub.url}")
    assert found.of("ok") == {("hub", "ok"), ("websocket", "ok"), ("ssh", "ok"), ("front", "ok")}
    (laptop / "config.json").write_text("{")
    diagnose(hub.url).one("fault", "bad_config", "delete it")


def test_wrong_addresses_and_certificates(hub, laptop):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        diagnose(f"http://127.0.0.1:{unused.getsockname()[1]}").one("fault", "cannot_connect", "VPN")
    diagnose(f"{hub.url}/hub/static/hub/").one("fault", "not_a_hub", "base path")
    # The same loopback, by an address that does not look like it.
    diagnose(f"http://127.1:{port_of(hub)}").one("warning", "plain_http", "https://")

    ca = PrivateCa(laptop)
    with Relay(port_of(hub), tls=ca.server_context("localhost")) as front:
        url = f"https://localhost:{front.port}"
        diagnose(url).one("fault", "untrusted_certificate", "--ca-file")
        assert {("hub", "ok"), ("websocket", "ok")} <= diagnose(url, ca_file=ca.file).of("ok")
        diagnose(url, ca_file=laptop / "id_ed25519").one("fault", "bad_ca_file", "PEM")
        other_name = url.replace("localhost", "other.localhost")
        diagnose(other_name, ca_file=ca.file).one("fault", "untrusted_certificate", "Use the name")
    old_ca, expired = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    old_ca.cert_pem.write_to_path(ca.file.with_name("old.pem"))
    old_ca.issue_cert("localhost", not_after=datetime(2020, 1, 1, tzinfo=UTC)).configure_cert(expired)
    with Relay(port_of(hub), tls=expired) as front:
        found = diagnose(f"https://localhost:{front.port}", ca_file=laptop / "old.pem")
        found.one("fault", "untrusted_certificate", "expired", "renew")


def test_proxies_and_fronts_that_turn_requests_away(hub, laptop, monkeypatch):
    with ScriptedHub() as front:
        moved = f"HTTP/1.1 301 Moved\r\nLocation: {hub.url}/hub/api/devpod/v1/me\r\nContent-Length: 0\r\n\r\n"
        front.routes["GET me"] = moved.encode()
        diagnose(front.url).one("fault", "redirected", hub.url, "log in there")
        front.routes["GET me"] = (500, "")
        diagnose(front.url).one("fault", "hub_error", "kubectl logs")
    url = hub.url.replace("http:", "https:")
    diagnose(url).one("fault", "bad_url", "http://")
    with ConnectProxy("user:password") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:hunter2@127.0.0.1:{proxy.port}")
        found = diagnose(url)
    found.one("fault", "proxy_refused", "password in HTTPS_PROXY")
    assert "hunter2" not in repr(found)
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1")
    diagnose(url).one("fault", "bad_proxy", "unset it")


def test_a_front_that_stops_websockets_is_found_with_no_pod(hub, ada, laptop):
    for mode, reason in (("drops the upgrade", "websocket_blocked"), ("swallows frames", "websocket_silent")):
        with Front(port_of(hub), mode) as front:
            found = Findings(Client(front.url, ada.token, timeout=5).doctor())
        assert found.of("fault") == {("websocket", reason)}


def test_keys_that_are_exposed_elsewhere_or_none(hub, admin, laptop):
    key = laptop / "id_ed25519"
    key.chmod(0o644)
    diagnose().one("fault", "key_exposed", f"chmod 600 {key}")
    key.unlink()
    diagnose().one("warning", "key_not_here", "devpodctl ssh-config")
    assert not list(laptop.iterdir())

    hub.hub_api(admin, "POST", "users/keyless").raise_for_status()
    Findings(Client(hub.url, new_token(hub, admin, "keyless")).doctor()).one("warning", "no_keys", "keys add")


def test_ssh_that_is_missing_old_or_misled_by_its_config(admin, laptop, monkeypatch):
    Client().install_ssh_config()
    assert not diagnose().of("fault") | diagnose().of("warning")
    config, ours = laptop / ".ssh/config", laptop / "ssh_config"
    (known_hosts,) = laptop.glob("hosts/*/known_hosts")
    program = str(Path(sys.executable).with_name("devpodctl"))
    for file, change, expected in (
        (config, lambda text: f"Host other\n{text}", ("warning", "not_included")),
        (config, lambda text: f"{text}NoSuchOption yes\n", ("fault", "bad_ssh_config", "nosuchoption")),
        (config, lambda text: f"ProxyCommand nc %h %p\n{text}", ("fault", "ssh_config_overridden")),
        (ours, lambda text: text.replace(program, "/gone/devpodctl"), ("fault", "stale_ssh_config", "/gone")),
        (ours, lambda text: text.replace("id_ed25519", "gone"), ("fault", "stale_ssh_config", "key")),
        (known_hosts, lambda text: text.replace("AAAA", "BBBB"), ("fault", "stale_ssh_config", "host key")),
    ):
        before = file.read_text()
        file.write_text(change(before))
        diagnose().one(*expected)
        assert file.read_text() == change(before)
        file.write_text(before)
    Findings(Client(token=admin.token).doctor()).one("fault", "stale_ssh_config", "another user")
    config.chmod(0o666)
    diagnose().one("fault", "config_exposed", "chmod 600")

    monkeypatch.setenv("PATH", str(laptop))
    diagnose().one("fault", "no_openssh", "Install")
    for name in ("ssh", "scp", "ssh-keygen"):
        (laptop / name).write_text("#!/bin/sh\necho OpenSSH_7.2p2 >&2\n")
        (laptop / name).chmod(0o755)
    diagnose().one("fault", "old_openssh", "7.3")
    (laptop / "ssh").write_bytes(b"\0")
    diagnose().one("fault", "ssh_failed", "ssh -v")
