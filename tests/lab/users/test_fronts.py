"""HTTPS with a subdomain for each user, behind real nginx and Traefik. Every client verifies the certificate."""

import hashlib
import json
import os
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import certifi
import pytest
import trustme
from playwright.sync_api import expect

from sandbox.host import apt
from sandbox.host.tools import CHROMIUM
from sandbox.ports import LOOPBACK
from sandbox.process import run
from sandbox.services.fronts import running_front
from tests.agent import remote
from tests.support import unique, wait_until
from tests.support.free_ports import free_ports
from tests.support.jobs import submit
from tests.support.journey import run_journey
from tests.support.link import Link
from tests.support.own_hub import own_hub
from tests.support.users import User

HOST = "hub.localhost"
MIB = 2**20
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
slow = pytest.mark.slow


class Site:
    """One hub, whose address leads over a link to whichever front a test runs."""

    def __init__(self, hub, link, folder):
        self.hub, self.link, self.folder = hub, link, folder
        self.origin = f"https://{HOST}:{link.port}"

    @contextmanager
    def behind(self, kind, **limits):
        """Gives a user who has signed in through that front."""
        [self.link.target_port] = free_ports(1)
        ports = self.link.target_port, urlsplit(self.hub.url).port
        access = replace(self.hub.embedded.access, url=self.origin)
        outside = SimpleNamespace(url=self.origin, embedded=SimpleNamespace(access=access))
        with running_front(kind, *ports, HOST, self.folder / "tls.pem", **limits):
            user = User(outside, unique("user"), Path(tempfile.mkdtemp(dir=self.folder)))
            with closing(user.api):
                try:
                    yield user
                finally:
                    user.clean_up()

    def subdomain_of(self, user):
        return SimpleNamespace(url=f"https://{user.name}.{HOST}:{self.link.port}")


@pytest.fixture(scope="module")
def site(sandbox):
    with ExitStack() as stack:
        # Short, to leave room for ssh's sockets.
        folder, ca = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="devpod-"))), trustme.CA()
        ca.cert_pem.write_to_path(folder / "ca.pem")
        ca.issue_cert(HOST, f"*.{HOST}").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        hub = stack.enter_context(own_hub(sandbox))
        site = Site(hub, stack.enter_context(Link(None)), folder)
        hub.restart_proxy("--host-routing")
        hub.start(
            "c.KubeSpawner.cmd = ['jupyterhub-singleuser']\n"
            "c.DevPod.volumes = {'data': False, 'cache': False}\n"
            "c.DevPod.users_trust_one_another = False\n"
            f"c.JupyterHub.subdomain_host = c.JupyterHub.public_url = '{site.origin}'\n"
            f"c.DevPodGitHubAuthenticator.oauth_callback_url = '{site.origin}/hub/oauth_callback'"
        )

        # This process becomes a laptop that trusts the CA, and whose DNS has the hub's names.
        patch, look_up = stack.enter_context(pytest.MonkeyPatch.context()), socket.getaddrinfo
        patch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
        patch.setattr(certifi, "where", lambda: str(folder / "ca.pem"))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)

        def resolve(host, *rest, **options):
            return look_up(LOOPBACK if str(host).endswith(HOST) else host, *rest, **options)

        patch.setattr(socket, "getaddrinfo", resolve)
        yield site


@pytest.fixture(scope="module")
def trusting_browser(browser, site):
    """Chromium takes its authorities from a database in the home folder."""
    apt.ensure_installed({"libnss3-tools": "certutil"})
    (database := site.folder / ".pki/nssdb").mkdir(parents=True)
    run("certutil", "-d", f"sql:{database}", "-N", "--empty-password")
    run("certutil", "-d", f"sql:{database}", "-A", "-n", "test", "-t", "C,,", "-i", site.folder / "ca.pem")
    chromium = browser.browser_type.launch(
        executable_path=shutil.which(CHROMIUM),
        args=["--disable-gpu", "--no-proxy-server"],
        env={**os.environ, "HOME": str(site.folder)},
    )
    yield chromium
    chromium.close()


def digest_in_pod(user, name):
    return user.ssh(f"sha256sum {name}", check=False).stdout[:64]


@pytest.mark.parametrize("kind", ["nginx", pytest.param("traefik", marks=slow)])
def test_the_journey(site, kind):
    with site.behind(kind) as user:
        run_journey(site.subdomain_of(user), user)


@slow
@pytest.mark.parametrize("kind", ["nginx", "traefik"])
def test_uploads_from_devpodctl_and_jupyterlab_outlast_a_cut(site, trusting_browser, kind, tmp_path):
    (weights := tmp_path / "weights").write_bytes(os.urandom(12 * MIB))
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()

    @contextmanager
    def cut_near_the_end(size):
        site.link.cut_after(size * 0.8)
        yield
        assert site.link.cuts == 1
        assert site.link.sent < size * 1.5

    with site.behind(kind) as user, trusting_browser.new_page() as page:
        with cut_near_the_end(12 * MIB):
            done = user.run("env", f"--chdir={tmp_path}", "devpodctl", "run", "--", "sha256sum", "weights")
        assert digest in done.stdout
        plots = {"cell_type": "raw", "id": "a", "metadata": {"plot": "é" * 2 * MIB}, "source": "draft"}
        notebook = tmp_path / "plots.ipynb"
        notebook.write_text(
            json.dumps({"cells": [plots], "metadata": KERNEL, "nbformat": 4, "nbformat_minor": 5})
        )
        user.up()
        user.ctl("cp", weights, notebook, ":")
        assert digest_in_pod(user, "weights") == digest
        user.ssh("rm weights")
        with cut_near_the_end(12 * MIB):
            assert "`rsync -aP`" in user.ctl("cp", weights, ":copied", check=False).stderr
            user.run("rsync", "-aP", f"--rsh=ssh -F {user.ssh_config}", weights, "devpod:copied")
        assert digest_in_pod(user, "copied") == digest

        page.set_default_timeout(120_000)
        page.goto(f"{site.origin}/hub/oauth_login")
        page.fill("#login", user.name)
        page.click("#sign-in")
        page.wait_for_url(f"{site.origin}/hub/**")
        page.goto(f"{site.origin}/hub/devpod/")
        expect(page.get_by_role("button", name="Stop: default")).to_be_visible()
        page.goto(user.pod()["url"])
        expect(page.locator(".jp-Launcher")).to_be_visible(timeout=120_000)
        assert page.url.startswith(site.subdomain_of(user).url)
        with cut_near_the_end(16 * MIB):  # in base64
            with page.expect_file_chooser() as chooser:
                page.locator("[data-jp-item-name=uploader]").click()
            chooser.value.set_files(weights)
            wait_until(lambda: digest_in_pod(user, "weights") == digest, 120, "JupyterLab's upload")

        page.locator(".jp-DirListing-item", has_text=notebook.name).dblclick()
        page.locator(".jp-RawCell .cm-content").fill("final")
        with cut_near_the_end(4 * MIB):
            page.keyboard.press("Control+s")
            wait_until(
                lambda: not user.ssh(f"grep -q final {notebook.name}", check=False).returncode,
                120,
                "the save",
            )
        [cell] = json.loads(user.ssh(f"cat {notebook.name}").stdout)["cells"]
        assert (cell["source"], cell["metadata"]["plot"]) == (["final"], plots["metadata"]["plot"])


@slow
@pytest.mark.parametrize(("kind", "seconds"), [("nginx", 33), ("traefik", 5)])
def test_quiet_streams_outlive_a_fronts_time_limit(site, kind, seconds, monkeypatch):
    """nginx's is as short as Jupyter's pings allow. Traefik's is on reading a request, and must not reach further."""
    monkeypatch.setattr(remote, "connect", partial(remote.connect, ping_interval=None))  # as a browser
    quiet = f"echo before; sleep {seconds + 3}; echo after"
    with site.behind(kind, seconds=seconds) as user, ThreadPoolExecutor(6) as pool:
        pod = user.up()
        jupyter, job = remote.Jupyter(site.subdomain_of(user), user, pod), submit(user, quiet)
        doctor = pool.submit(user.ctl, "doctor", "--json") if kind == "nginx" else None
        streams = [
            pool.submit(lambda: user.ssh(quiet).stdout),
            pool.submit(lambda: user.ctl("logs", job).stdout),
            pool.submit(lambda: user.api.get(f"jobs/{job}/logs?follow=1").text),
            pool.submit(
                jupyter.in_notebook,
                f"import time; print('before'); time.sleep({seconds + 3}); print('after')",
            ),
        ]
        assert [each.result() for each in streams] == ["before\nafter\n"] * len(streams)
        if doctor:
            found = {
                each["reason"] for each in json.loads(doctor.result().stdout) if each["check"] == "front"
            }
            assert found == {"body_limit", "quiet_streams_cut"}
