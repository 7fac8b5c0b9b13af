"""What a real pod takes for activity, and what it tells its user: real OpenSSH, Jupyter and browser."""

import json
import shlex
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from playwright.sync_api import expect

from devpod_spawner.core import names
from tests.agent.remote import Jupyter, Terminal, background, open_ssh, port_forward, run, without_proxy
from tests.support import wait_until
from tests.support.gpu_load import set_load
from tests.support.own_hub import extended_resource, own_hub

RUN = "/opt/devpod/run"
NOTEBOOK = {
    "cells": [{"cell_type": "code", "source": "", "metadata": {}, "outputs": [], "execution_count": None}],
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    "nbformat": 4,
    "nbformat_minor": 4,
}
TRAINER = "trap 'sleep 1; echo checkpoint saved >/proc/1/fd/1; exit' TERM; sleep 600 & wait"
AUTOSAVE_EACH_SECOND = {"raw": '{"autosaveInterval": 1}'}


class Pod:
    def __init__(self, hub):
        self.hub, self.user = hub, hub.user()
        self.view = self.user.up("h100")
        self.jupyter = Jupyter(hub, self.user, self.view)
        set_load(hub, self.view, 0, memory_mib=70_000)

    def run(self, script):
        return self.hub.run_in(self.view, script)

    def marked_since(self, moment):
        rows = (line.split() for line in self.run(f"cd {RUN}/marks && stat -c '%n %.3Y' *").splitlines())
        return {what for what, at in rows if float(at) > moment}

    def marks(self, what, action):
        """Waits until the action is seen. Returns all that was marked since it began."""
        start = time.time()
        action()
        return wait_until(lambda: what in (seen := self.marked_since(start)) and seen, 30, what)

    def goes_quiet(self, *kinds, seconds=5):
        """Waits for that long a stretch in which the probe runs and sees none of these."""
        wait_until(lambda: not self.marked_since(time.time() - seconds) & set(kinds), 45, f"no {kinds}")
        sample = json.loads(self.run(f"cat {RUN}/sample.json"))
        assert (sample["blind"], sample["uptime"] > seconds) == (None, True)

    def end_lease_in(self, seconds):
        end = datetime.now(UTC) + timedelta(seconds=seconds)
        self.hub.kubectl(
            "annotate",
            "--overwrite",
            "pod",
            self.view["kubernetes_name"],
            f"{names.EXPIRES_AT}={end:%Y-%m-%dT%H:%M:%SZ}",
        )
        return end


@pytest.fixture(scope="module")
def hub(sandbox):
    with extended_resource(sandbox, {"node1": 2}) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "500m", "memory_per_gpu": "2Gi"}},
            "volumes": dict.fromkeys(("workspace", "data", "cache", "outputs"), False),
            "idle": {"sample_every": "1s"},
            "leases": {"leeway": "1s"},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']\n")
        yield hub


@pytest.fixture(scope="module")
def pod(hub):
    return Pod(hub)


@pytest.fixture(scope="module")
def lab(pod, browser):
    with open_lab(pod, browser) as page:
        yield page


@pytest.fixture
def doomed(hub, browser):
    """A pod that the test may end, and its JupyterLab. The hub is running afterwards."""
    pod = Pod(hub)
    with open_lab(pod, browser) as page:
        yield pod, page
    hub.start()


@contextmanager
def open_lab(pod, browser):
    request = pod.jupyter.request
    request("PUT", "api/contents/work.ipynb", json={"type": "notebook", "content": NOTEBOOK})
    # Autosaves this frequent would trip over the saves that a notebook makes as it opens.
    pod.run("chmod a-w work.ipynb && touch notes.txt")
    request("PUT", "lab/api/settings/@jupyterlab/docmanager-extension:plugin", json=AUTOSAVE_EACH_SECOND)
    with closing(pod.hub.open_page(browser, pod.user.name, timezone_id="Asia/Tokyo")) as page:
        page.goto(f"{pod.jupyter.url}lab/tree/work.ipynb")
        # The notebook's own indicator says idle before there is a kernel, when a cell that is run is dropped.
        expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=90_000)
        yield page


def run_cell(lab, code):
    lab.locator(".lm-TabBar-tabLabel", has_text="work.ipynb").click()
    lab.locator(".jp-Notebook .cm-content").last.click()
    lab.keyboard.insert_text(code)
    lab.keyboard.press("Shift+Enter")


def test_all_that_is_merely_left_open_is_not_activity_and_using_it_is(pod, lab):
    user = pod.user
    pod.marks("cell", lambda: run_cell(lab, "1 + 1"))
    lab.locator(".jp-DirListing-item", has_text="notes.txt").dblclick()
    lab.locator(".jp-FileEditor .cm-content").click()
    start = time.time()
    wait_until(lambda: lab.keyboard.press("x") or "edit" in pod.marked_since(start))
    wait_until(lambda: "x" in pod.run("cat notes.txt"), what="an autosave")
    assert "save" not in pod.marked_since(start)
    with ExitStack() as stack:
        stack.enter_context(open_ssh(user, None, "-N", "-oServerAliveInterval=1"))
        editor = stack.enter_context(open_ssh(user, "while sleep 1; do echo beat; done & cat >/dev/null"))
        stack.enter_context(
            background("sftp", "-F", user.ssh_config, "devpod", env=user.env, stdin=subprocess.PIPE)
        )
        terminal = stack.enter_context(Terminal(user))
        terminal.type("top -d 0.5\r")
        terminal.expect("load average")
        assert editor.stdout.readline() == "beat\n"

        everything = ("terminal", "ssh", "cell", "edit", "save", "transfer", "gpu", "cpu", "kernel")
        pod.goes_quiet(*everything)

        terminal.drain()
        pod.marks("terminal", lambda: terminal.type("q"))
        pod.marks("ssh", lambda: editor.stdin.write("a file that an editor saves" * 50 + "\n"))
    pod.marks("save", lambda: lab.keyboard.press("Control+s"))


def test_commands_and_transfers_count_however_short(pod, sandbox):
    user, request = pod.user, pod.jupyter.request
    (small := user.home / "small").write_text("x")
    pod.marks("ssh", lambda: user.ssh("true"))
    pod.marks("transfer", lambda: run(user, "scp", "-F", user.ssh_config, small, "devpod:"))
    with port_forward(sandbox, pod.view["kubernetes_name"], pod.hub.namespace) as port:
        for way_in in ([], without_proxy("127.0.0.1", port)):
            with open_ssh(user, "echo ready; read go; seq 20000; read more", *way_in) as download:
                assert download.stdout.readline() == "ready\n"
                pod.marks("transfer", lambda download=download: download.stdin.write("go\n"))
    pod.marks("transfer", lambda: request("GET", "files/small").raise_for_status())
    for what, form in (("transfer", "base64"), ("save", "text")):
        model = {"type": "file", "format": form, "content": "aGk="}
        pod.marks(what, lambda model=model: request("PUT", "api/contents/new", json=model))


def test_a_download_that_the_pod_makes_by_itself_counts(pod, sandbox):
    with sandbox.network():
        server = socket.create_server((sandbox.public_address, 0))
    fetch = f"import socket; s = socket.create_connection({server.getsockname()})\nwhile s.recv(9999): pass"
    start = time.time()
    pod.run(f"nohup python3 -S -c {shlex.quote(fetch)} >/dev/null 2>&1 &")
    seen = threading.Event()

    def send(connection):
        while not seen.wait(0.1):  # the probe wants traffic in every second
            connection.sendall(bytes(100_000))

    with server, server.accept()[0] as connection, ThreadPoolExecutor() as pool:
        pool.submit(send, connection)
        try:
            wait_until(lambda: "transfer" in pod.marked_since(start))
        finally:
            seen.set()


def test_a_cell_that_sleeps_is_compute_until_its_kernel_goes(pod, lab):
    pod.marks("kernel", lambda: run_cell(lab, "import time; time.sleep(600)"))
    [kernel] = pod.jupyter.request("GET", "api/kernels").json()
    with pod.jupyter._websocket(f"api/kernels/{kernel['id']}/channels"):  # as a tab that reconnects
        pod.marks("kernel", lambda: None)
    pod.run("pkill -9 -f '[i]pykernel_launcher'")
    pod.goes_quiet("kernel", seconds=2)
    lab.get_by_role("dialog", name="Kernel Restarting").get_by_role("button", name="Ok").click()


def test_work_with_no_one_there_is_compute(pod):
    pod.marks("gpu", lambda: set_load(pod.hub, pod.view, 90))
    set_load(pod.hub, pod.view, 0)
    pod.marks("cpu", lambda: pod.run("nohup sh -c 'while [ ! -e done ]; do :; done' >/dev/null 2>&1 &"))
    pod.run("touch done")


def test_a_notice_is_text_and_one_click_keeps_the_pod(pod, lab):
    notices, message = lab.locator("#devpod-notices"), "This pod is <b>idle</b>, and stops in 10 minutes."
    # Activity would answer it before the click could.
    notice = {"id": 1, "kind": "idle", "message": message, "keep": True, "at": time.time() + 3600}
    pod.run(f"mkdir -p {RUN}/notices && echo {shlex.quote(json.dumps(notice))} >{RUN}/notices/1.json")
    expect(notices).to_contain_text(message)
    for method, path in (("GET", "current"), ("POST", "keep")):
        assert httpx.request(method, f"{pod.jupyter.url}devpod-notices/{path}").status_code == 403
    pod.marks("keep", notices.get_by_role("button", name="Keep this pod").click)
    expect(notices).to_be_empty()


@pytest.mark.slow
def test_with_the_hub_down_the_pod_warns_everywhere_and_ends_itself(doomed):
    pod, lab = doomed
    notices = lab.locator("#devpod-notices")
    name = pod.jupyter.request("POST", "api/terminals").json()["name"]
    with pod.jupyter._websocket(f"terminals/websocket/{name}") as in_lab, Terminal(pod.user) as over_ssh:
        in_lab.send(json.dumps(["stdin", f"sh -c {shlex.quote(TRAINER)}\r"]))
        over_ssh.expect("Time left")
        pod.hub.crash()
        lab.context.clear_cookies()  # as when Jupyter has to ask the hub again who this is

        end = pod.end_lease_in(25 * 60 + 20).astimezone(ZoneInfo("Asia/Tokyo"))
        expect(notices).to_contain_text(f"lease ends in 25 minutes, at {end:%-I:%M}")
        expect(notices.get_by_role("link", name="Extend")).to_have_attribute("href", "/hub/devpod/")
        over_ssh.expect(r"\[devpod\] This pod's lease ends in 25m,")
        while "lease ends in 25m," not in in_lab.recv(timeout=30):
            pass
        notices.get_by_role("button", name="Dismiss").click()

        pod.end_lease_in(4 * 60 + 20)
        expect(notices).to_contain_text("lease ends in 4 minutes")
        pod.end_lease_in(0)
        wait_until(lambda: pod.hub.objects_of(pod.user, "pods")[0]["status"]["phase"] == "Succeeded")
    assert "checkpoint saved" in pod.hub.kubectl("logs", pod.view["kubernetes_name"])
