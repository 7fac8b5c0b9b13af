"""A server that answers as a test tells it to, for what a real hub will not do on demand."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import MISSING, fields
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import adapter

DEVPODCTL = str(Path(sys.executable).with_name("devpodctl"))
TOKEN = "0123456789abcdef-secret"
NOON = "2030-01-01T12:00:00Z"
HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPDPvkzeh0hAzoTHOtX4NKjyZXYVz1M1mWo7NnBLSQO3"
ME = {"name": "ada", "admin": False, "groups": [], "token_expires_at": None, "version": "0.1.0"}


def ctl(*arguments, input="", code=0, env=None, command=(DEVPODCTL,)):
    environment = {**os.environ, **(env or {})}
    done = subprocess.run(
        [*command, *map(str, arguments)],
        input=input,
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def new_key(path, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = options or ("-t", "ed25519")
    subprocess.run(["ssh-keygen", "-q", "-N", "", *options, "-f", path], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def made(kind, /, **values):
    """A result as the hub would send it, with null for what is left out. It is checked against its type."""
    required = [each.name for each in fields(kind) if each.default is each.default_factory is MISSING]
    return adapter(kind).dump_python(
        adapter(kind).validate_python(dict.fromkeys(required) | values), mode="json"
    )


def pod(**changes):
    usual = {
        "name": "default",
        "owner": "ada",
        "state": "running",
        "url": "/user/ada/",
        "tensorboard_url": "/user/ada/tensorboard/",
        "home": "/workspace",
        "ssh_host": "devpod",
    }
    return made(results.Pod, **usual | changes)


def job(**changes):
    usual = {"id": "j1", "kind": "job", "owner": "ada", "state": "running", "image": "i", "command": ["true"]}
    usual |= {"gpus": 0, "nodes": 1, "launcher": "plain", "attempt": 1, "retries": 0, "git_dirty": False}
    usual |= {name: [] for name in ("notices", "last_lines", "ranks", "attempts")}
    usual |= {name: {} for name in ("parameters", "results", "trial_counts")}
    return made(results.Job, **usual | {"submitted_at": NOON} | changes)


def place(**changes):
    return {"position": 2, "estimated_start": NOON, "held": False, "booked_for": None} | changes


def queued_pod(**changes):
    usual = {"state": "queued", "gpu_type": "h100", "gpus": 2, "reason": "no_free_gpus", "queue": place()}
    return pod(**usual | {"message": "No h100 is free."} | changes)


def waiting(**changes):
    usual = {
        "id": "w1",
        "kind": "pod",
        "name": "default",
        "owner": "ada",
        "gpu_type": "h100",
        "gpus": 2,
        "nodes": 1,
    }
    usual |= {
        "duration_seconds": 7200,
        "priority": None,
        "preemptible": False,
        "moved": None,
        "queued_at": NOON,
    }
    usual |= {"reason": "no_free_gpus", "message": "No h100 is free.", "planned_nodes": []}
    return made(results.Waiting, **place() | usual | changes)


def gpu(**changes):
    size = {"count": 1, "cpu": 12, "memory_bytes": 200 << 30, "fits": True}
    usual = {"name": "h100", "title": "NVIDIA H100", "memory_gb": 80, "total": 16, "free": 9, "sizes": [size]}
    return made(
        results.Gpu, **usual | {"resource": "nvidia.com/gpu", "shared": False, "can_grow": False} | changes
    )


def key(text):
    usual = {"id": "k1", "source": "added", "title": "", "type": text.split()[0], "fingerprint": "SHA256:x"}
    return made(results.Key, **usual, key=text, added_at=NOON)


def refusal(status, reason, message="Refused."):
    return status, {"message": message, "reason": reason}


def chunked(*pieces, whole=True):
    body = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body + b"0\r\n\r\n" * whole


def in_turn(*answers):
    """Each answer once, and the last from then on."""
    rest = list(answers)
    return lambda request: rest.pop(0) if len(rest) > 1 else rest[0]


class ScriptedHub(ThreadingHTTPServer):
    """`routes` maps "METHOD path" to JSON, (status, JSON), raw bytes, or a function that gives one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.requests = []
        self.keys = []
        self.keeps_connections = False
        self.routes = {
            "GET me": ME,
            "GET ssh": {"user": "dev", "host_key": HOST_KEY, "host_key_alias": "devpod-alias"},
            "GET keys": lambda request: [key(text) for text in self.keys],
            "POST keys": self._add_key,
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def seen(self, route):
        return [request for request in self.requests if request.route == route]

    def _add_key(self, request):
        self.keys.append(" ".join(request.body["key"].split()[:2]))
        return 201, key(self.keys[-1])


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            route=f"{self.command} {path.rpartition('/hub/api/devpod/v1/')[2]}",
            path=path,
            query=query,
            client=self.client_address,
            headers=self.headers,
            body=json.loads(body) if "json" in self.headers.get("Content-Type", "") else body,
        )
        self.server.requests.append(request)
        answer = self.server.routes.get(request.route, (404, {"status": 404, "message": "Not Found"}))
        answer = answer(request) if callable(answer) else answer
        if not isinstance(answer, bytes):
            status, value = answer if isinstance(answer, tuple) else (200, answer)
            content = json.dumps(value).encode()
            answer = b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(content), content)
        self.wfile.write(answer)
        self.close_connection = not self.server.keeps_connections

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *arguments):
        pass
