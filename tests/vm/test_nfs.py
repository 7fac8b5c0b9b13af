"""Disks on a real NFS server that squashes root. Each node is a client of its own, with its own caches."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from sandbox.process import run
from sandbox.services.nfs import mount_options
from tests.support import wait_until
from tests.support.jobs import finished, log_of, submit

NOBODY = 65534
# Without a lock that both nodes honour, one job's sum would overwrite the other's.
COUNT_TOGETHER = """\
import fcntl, os, time
print(open('/data/model/weights.bin').read())
os.makedirs(f"/data/here/{os.environ['DEVPOD_JOB_ID']}")
while len(os.listdir('/data/here')) < 2:
    time.sleep(0.05)
for _ in range(10):
    with open('/data/sum', 'a+') as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        total = int(file.read() or 0)
        time.sleep(0.05)
        file.truncate(0)
        file.write(str(total + 1))
"""


def folder_of(sandbox, user, disk):
    disks = user.api.get("disks").json()
    return sandbox.claim_path(next(each["claim"] for each in disks if each["name"] == disk))


@pytest.fixture
def slow_web(sandbox):
    """It holds each download back until `go` is set, and counts them."""
    web = SimpleNamespace(go=threading.Event(), downloads=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            web.downloads += 1
            web.go.wait()
            self.wfile.write(b"weights")

    with sandbox.network():
        server = ThreadingHTTPServer((sandbox.public_address, 0), Handler)
    web.url = f"http://{sandbox.public_address}:{server.server_port}/weights.bin"
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield web
        web.go.set()
        server.shutdown()


def test_the_server_takes_root_for_nobody(sandbox, tmp_path):
    (sandbox.export / "open").mkdir(exist_ok=True)
    (sandbox.export / "open").chmod(0o777)
    server = sandbox.host_address
    with sandbox.network():
        run("mount", "-t", "nfs", "-o", ",".join(mount_options(server)), f"{server}:/open", tmp_path)
    try:
        (tmp_path / "file").touch()
    finally:
        run("umount", tmp_path)
    assert (sandbox.export / "open/file").stat().st_uid == NOBODY


def test_jobs_on_two_nodes_stage_one_source_once_and_honour_each_others_locks(sandbox, user, slow_web):
    data = [{"name": "model", "url": slow_web.url, "sha256": hashlib.sha256(b"weights").hexdigest()}]
    # With no GPUs each stages in its own pod. Two preparations could share a node, and so one client's locks.
    places = [{"kubernetes.io/hostname": node} for node in sandbox.nodes]
    command = ["python3", "-c", COUNT_TOGETHER]
    jobs = [submit(user, command, gpu="cpu", node_selector=place, data=data) for place in places]

    def one_waits_for_the_other():
        logs = (
            "logs",
            "--selector=job-name",
            "--all-containers",
            "--ignore-errors",
            f"--namespace={sandbox.namespace}",
        )
        return "waiting for another job" in sandbox.kubectl(*logs, check=False)

    wait_until(lambda: slow_web.downloads, 240, "the download")
    wait_until(one_waits_for_the_other, 120)
    slow_web.go.set()
    ended = [finished(user, job) for job in jobs]
    assert [job["state"] for job in ended] == ["succeeded"] * 2, [job["message"] for job in ended]
    assert len({job["ranks"][0]["node"] for job in ended}) == 2
    assert [log_of(user, job) for job in jobs] == ["weights\n"] * 2
    assert (slow_web.downloads, (folder_of(sandbox, user, "data") / "sum").read_text()) == (1, "20")


def test_a_snapshot_of_a_disk_in_use_keeps_what_only_its_user_can_read(sandbox, owner):
    owner.ssh(
        "umask 077 && mkdir private && echo draft >private/notes && ln private/notes same && "
        'ln -s private/notes link && echo seen >"/shared/$JUPYTERHUB_USER/hello"'
    )
    owner.ctl("disk", "snapshot", "workspace", "before", timeout=400)
    owner.ssh("rm -r private same link")
    owner.ctl("disk", "restore", "before", "--to=restored", timeout=400)
    restored = folder_of(sandbox, owner, "restored")
    notes = (restored / "private/notes").stat()
    assert (notes.st_uid, notes.st_mode & 0o777, notes.st_nlink) == (1000, 0o600, 2)
    assert ((restored / "link").is_symlink(), (restored / "link").read_text()) == (True, "draft\n")
