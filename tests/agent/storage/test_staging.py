"""Staging's promises, over HTTP. S3 and rsync need the sshd image, so they are tested through real jobs."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.agent.local_pod import PIPES, finish
from tests.agent.storage.tars import contents
from tests.support import wait_until

DATA = bytes(range(256)) * 10_000
SHA256 = hashlib.sha256(DATA).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(404 if "missing" in self.path else 200)
        self.send_header("Content-Length", str(len(DATA)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(DATA[:2_000_000])
            self.server.flowing.wait()
            if self.server.requests > self.server.cuts:
                self.wfile.write(DATA[2_000_000:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cuts, server.flowing = 0, 0, threading.Event()
        server.flowing.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def target(empty_pod):
    return empty_pod.folder / "data" / "corpus"


@pytest.fixture
def start(empty_pod, server, target):
    def start(path="my%20set.bin?signature=secret", sha256=SHA256):
        entry = {
            "path": str(target),
            "url": f"http://127.0.0.1:{server.server_port}/{path}",
            "sha256": sha256,
        }
        return empty_pod.agent("stage", env={"DEVPOD_DATA": json.dumps([entry])}, **PIPES)

    return start


def test_two_jobs_at_once_and_a_later_one_share_one_download(server, start, target):
    server.flowing.clear()
    first = start()
    wait_until(lambda: server.requests)
    second = start()
    assert "waiting for another job" in second.stderr.readline()
    assert not target.exists()
    server.flowing.set()
    assert [finish(job).returncode for job in (first, second, start(sha256=SHA256.upper()))] == [0, 0, 0]
    assert (server.requests, contents(target)) == (1, {"my set.bin": DATA})


def test_a_killed_download_is_not_taken_for_whole(server, start, target):
    server.flowing.clear()
    killed = start()
    wait_until(lambda: any(len(data) > 1000 for data in contents(target.parent).values()))
    killed.kill()
    assert not target.exists()
    server.flowing.set()
    assert finish(start()).returncode == 0
    assert contents(target) == {"my set.bin": DATA}
    assert not list(target.parent.rglob("partial-*"))


def test_a_cut_download_is_tried_again(server, start, target):
    server.cuts = 1
    assert finish(start()).returncode == 0
    assert contents(target) == {"my set.bin": DATA}


@pytest.mark.parametrize(
    ("options", "cuts", "words"),
    [
        ({"sha256": "0" * 64}, 0, f"sha256 is {SHA256}"),
        ({"path": "missing"}, 0, "404"),
        ({}, 9, "bytes short"),
    ],
)
def test_a_failure_is_explained_and_stages_nothing(empty_pod, server, start, target, options, cuts, words):
    server.cuts = cuts
    result = finish(start(**options))
    assert result.returncode == 78
    assert words in empty_pod.termination_log.read_text()
    assert "secret" not in result.stderr
    assert not target.exists()


def test_other_data_under_the_name_is_never_replaced(empty_pod, start, target):
    target.mkdir(parents=True)
    (target / "labels").write_bytes(b"mine")
    assert finish(start()).returncode == 78
    assert contents(target) == {"labels": b"mine"}

    (target / "labels").unlink()
    assert finish(start()).returncode == 0
    assert finish(start(path="other.bin", sha256="0" * 64)).returncode == 78
    assert "already holds something else" in empty_pod.termination_log.read_text()
    assert contents(target) == {"my set.bin": DATA}


def test_an_address_cannot_name_a_file_outside_the_folder(start, target):
    assert finish(start(path="a/..%2F..%2F..")).returncode == 0
    assert contents(target) == {"data": DATA}
