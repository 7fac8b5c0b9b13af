"""Clients of a real dev pod, for the end-to-end SSH tests."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shlex
import ssl
import struct
import subprocess
import termios
import time
from urllib.parse import urljoin

import httpx
from websockets.sync.client import connect

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


def run(user, *command, **options):
    """Run one of the user's programs on the laptop."""
    result = subprocess.run(command, env=user.env, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def python(source):
    return f"python3 -c {shlex.quote(source)}"


@contextlib.contextmanager
def background(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def open_ssh(user, command, *ssh_options, host="devpod", **options):
    words = ["ssh", "-F", user.ssh_config, *ssh_options, host, *([command] if command else [])]
    return background(*words, **({"env": user.env} | PIPES | options))


def echoes(session):
    """Whether a session that runs `cat` is alive."""
    session.stdin.write("there?\n")
    return session.stdout.readline() == "there?\n"


@contextlib.contextmanager
def port_forward(sandbox, pod_name, namespace):
    kubectl = ["kubectl", "--kubeconfig", sandbox.kubeconfig, "--namespace", namespace]
    command = [*kubectl, "port-forward", "--address=127.0.0.1", pod_name, ":2222"]
    with background(*command, stdout=subprocess.PIPE, text=True) as forward:
        yield int(re.search(r":(\d+) ->", forward.stdout.readline())[1])


def without_proxy(address, port):
    """Options that take the host `devpod` to a plain port, with its host key still checked."""
    return ["-oProxyCommand=none", f"-oHostName={address}", f"-oPort={port}"]


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


class Terminal:
    """An interactive login, with ssh on a terminal of its own."""

    def __init__(self, user, host="devpod"):
        self._keyboard, screen = pty.openpty()
        self.resize(24, 200)
        self.ssh = subprocess.Popen(
            ["setsid", "--ctty", "ssh", "-F", user.ssh_config, host],
            env=user.env | {"TERM": "xterm"},
            stdin=screen,
            stdout=screen,
            stderr=screen,
        )
        os.close(screen)
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ssh.kill()
        self.ssh.wait()
        os.close(self._keyboard)

    def resize(self, rows, columns):
        fcntl.ioctl(self._keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self._keyboard, text.encode())

    def drain(self):
        """With a screen that nobody reads, ssh can block and pass no key on."""
        while select.select([self._keyboard], [], [], 0.1)[0]:
            os.read(self._keyboard, 65536)

    def expect(self, pattern):
        """All that was shown up to the end of the match."""
        deadline = time.monotonic() + 60
        while not (match := re.search(pattern, self._unread)):
            ready = select.select([self._keyboard], [], [], max(0, deadline - time.monotonic()))[0]
            assert ready, f"{pattern!r} is not in {self._unread!r}"
            self._unread += os.read(self._keyboard, 65536).decode(errors="replace")
        shown, self._unread = self._unread[: match.end()], self._unread[match.end() :]
        return shown


class Jupyter:
    """The pod's Jupyter through the public proxy, as JupyterLab uses it."""

    def __init__(self, sandbox, user, pod):
        token = user.ssh("printenv JUPYTERHUB_API_TOKEN", host=pod["ssh_host"]).stdout.strip()
        prefix = user.ssh("printenv JUPYTERHUB_SERVICE_PREFIX", host=pod["ssh_host"]).stdout.strip()
        self.url = urljoin(sandbox.url, prefix)
        self._headers = {"Authorization": f"token {token}"}

    def request(self, method, path, **options):
        return httpx.request(method, self.url + path, headers=self._headers, timeout=60, **options)

    def status(self):
        return self.request("GET", "api/status").status_code

    def _websocket(self, path):
        url, tls = self.url.replace("http", "ws", 1) + path, None
        if url.startswith("wss:"):
            # This client reads in one thread while another writes, which under TLS 1.3 can lose the request.
            tls = ssl.create_default_context()
            tls.maximum_version = ssl.TLSVersion.TLSv1_2
        return connect(url, additional_headers=self._headers, open_timeout=90, ssl=tls)

    def in_terminal(self, command):
        """All that a new terminal shows until `command` has ended."""
        name = self.request("POST", "api/terminals").raise_for_status().json()["name"]
        with self._websocket(f"terminals/websocket/{name}") as terminal:
            terminal.send(json.dumps(["stdin", f"{command}; echo ended-$?; exit\r"]))
            shown = ""
            while not (ended := re.search(r"ended-(\d+)\s", shown)):
                kind, text, *_ = json.loads(terminal.recv(timeout=60))
                shown += text if kind == "stdout" else ""
        assert ended[1] == "0", shown
        return shown

    def in_notebook(self, code):
        """What a cell prints."""
        return self._run_cell(code, until="idle")

    def until_the_kernel_dies(self, code):
        """What a cell prints before Jupyter has to start its kernel again."""
        return self._run_cell(code, until="restarting")

    def _run_cell(self, code, until):
        kernel = self.request("POST", "api/kernels").raise_for_status().json()["id"]
        header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "version": "5.3"}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        printed = ""
        with self._websocket(f"api/kernels/{kernel}/channels") as channels:
            channels.send(json.dumps(message | {"content": {"code": code, "silent": False}}))
            while True:
                reply = json.loads(channels.recv(timeout=120))
                if is_answer := reply["parent_header"].get("msg_id") == "1":
                    assert reply["msg_type"] != "error", reply["content"]
                    printed += reply["content"].get("text", "")
                if reply["content"].get("execution_state") == until and (is_answer or until != "idle"):
                    break
        self.request("DELETE", f"api/kernels/{kernel}")
        return printed
