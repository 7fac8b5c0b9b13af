"""The files pod, as the client, the hub and ranks on scratch use it."""

import fcntl
import gzip
import hashlib
import io
import os
import random
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import httpx
import pytest

from devpod_spawner.agent.common.archives import unpack
from devpod_spawner.core.manifests.files_pod import prune_code
from tests.agent.local_pod import PIPES, finish, sign
from tests.agent.storage.tars import contents, tar_of
from tests.support import wait_until

CODE = gzip.compress(tar_of(("train.sh", b"echo rank $NODE_RANK", 0o755)))
DIGEST = hashlib.sha256(CODE).hexdigest()


@pytest.fixture
def idle_files(new_pod):
    pod = new_pod()
    pod.outputs, pod.snapshots = pod.home / "outputs", pod.home / "snapshots"
    pod.environment |= {"DEVPOD_OUTPUTS": str(pod.outputs), "DEVPOD_SNAPSHOTS": str(pod.snapshots)}
    return pod


@pytest.fixture
def files(idle_files):
    idle_files.serve("files")
    return idle_files


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def begin(files, request_line, *headers):
    client = socket.create_connection(("127.0.0.1", files.agent_port), timeout=30)
    lines = [f"{request_line} HTTP/1.1", "Host: pod", f"X-Devpod-Ticket: {sign(files.hub_key, use='files')}"]
    client.sendall("\r\n".join([*lines, *headers, "", ""]).encode())
    return client


def test_a_snapshot_is_stored_only_when_whole_and_true_to_its_name(files):
    with files.http("files") as http:
        with begin(files, f"PUT /-/snapshots/{DIGEST}", f"Content-Length: {len(CODE)}") as cut:
            cut.sendall(CODE[:-1])
            wait_until(lambda: contents(files.snapshots))
            assert http.head(f"snapshots/{DIGEST}").status_code == 404
        assert http.put(f"snapshots/{DIGEST}", content=CODE + b"!").status_code == 400
        assert http.put(f"snapshots/{DIGEST}", content=iter([CODE])).status_code == 411
        wait_until(lambda: not contents(files.snapshots))

        assert http.put(f"snapshots/{DIGEST}", content=CODE).status_code == 201
        assert http.head(f"snapshots/{DIGEST}").status_code == 200
        assert http.get(f"snapshots/{DIGEST}").content == CODE
    assert contents(files.snapshots) == {f"{DIGEST}.tar.gz": CODE}
    with begin(files, f"PUT /-/snapshots/{DIGEST}", f"Content-Length: {211 * 2**20}") as oversized:
        assert oversized.recv(100).startswith(b"HTTP/1.1 413")


def test_old_code_goes_unless_the_hub_says_that_a_job_names_it(idle_files):
    old, named, new = (f"{letter * 64}.tar.gz" for letter in "abc")
    write(idle_files.snapshots, dict.fromkeys((old, named, new), CODE))
    for name in (old, named):
        os.utime(idle_files.snapshots / name, (0, 0))
    prune_code(
        {"spec": {"containers": [container := {}]}}, datetime(2001, 1, 1, tzinfo=UTC), ["b" * 64, DIGEST]
    )
    idle_files.environment |= {each["name"]: each["value"] for each in container["env"]}
    idle_files.serve("files")
    wait_until(lambda: set(os.listdir(idle_files.snapshots)) == {named, new})


def test_outputs_come_as_a_tar_and_a_sweeps_hold_its_trials(files, tmp_path):
    model = random.Random(0).randbytes(1_000_000)
    write(files.outputs, {"abc/1/model": model, "abc/2/model": b"second", "other/model": b""})
    (files.outputs / "abc" / "1" / "link").symlink_to(files.outputs / "other")
    with files.http("files") as http:
        for job in ("abc", "abc-1"):
            unpack(io.BytesIO(http.get(f"outputs/{job}").content), tmp_path / job)
        assert http.get("outputs/abd").status_code == 404
        for odd in ("%2e%2e", "abc-", "abc-1-2", ".snapshots"):
            assert http.get(f"outputs/{odd}").status_code == 400
    assert contents(tmp_path / "abc") == contents(files.outputs / "abc")
    assert contents(tmp_path / "abc-1") == {"model": model, "link": str(files.outputs / "other")}


def test_a_download_that_fails_halfway_cannot_pass_for_whole(files):
    write(files.outputs, {"abc/model": bytes(64 * 2**20)})
    with files.http("files") as http, http.stream("GET", "outputs/abc") as answer:
        chunks = answer.iter_raw()
        next(chunks)
        write(files.outputs, {"abc/model": b""})
        with pytest.raises(httpx.RemoteProtocolError):
            list(chunks)


def test_each_ticket_opens_only_what_it_is_for(files):
    write(files.outputs, {"abc/logs/attempt-1/rank-0.log": b"one two", "other/model": b""})
    write(files.snapshots, {f"{DIGEST}.tar.gz": CODE})
    log = "log?job=abc&attempt=1&rank=0&offset=4"
    requests = [
        ("GET", "ready"),
        ("GET", log),
        ("GET", f"snapshots/{DIGEST}"),
        ("PUT", f"snapshots/{DIGEST}"),
    ]
    requests += [("GET", "outputs/abc"), ("GET", "outputs/other"), ("PUT", "outputs/other?rank=0")]
    for use, claims, statuses in (
        (None, {}, [200, 401, 401, 401, 401, 401, 401]),
        ("ssh", {}, [200, 403, 403, 403, 403, 403, 403]),
        ("files", {"pod": "another"}, [200, 403, 403, 403, 403, 403, 403]),
        ("logs", {}, [200, 200, 403, 403, 403, 403, 403]),
        ("files", {"job": "abc"}, [200, 403, 200, 403, 200, 403, 403]),
    ):
        with files.http(use, **claims) as http:
            assert [http.request(*request).status_code for request in requests] == statuses, (use, claims)
    with files.http("logs") as http:
        assert http.get(log).text == "two"
        assert http.get(log.replace("rank=0", "rank=1")).status_code == 404


def test_it_ends_when_idle_but_not_during_a_transfer(idle_files):
    def begin_upload():
        with suppress(ConnectionRefusedError):
            return begin(idle_files, f"PUT /-/snapshots/{DIGEST}", f"Content-Length: {len(CODE)}")

    # It serves, logs that it is ready, and then looks whether it is idle. A full pipe holds it at the log line.
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as log, open(writer, "wb", buffering=0) as stderr:
        filled = stderr.write(bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        server = idle_files.agent("files", stderr=stderr, env={"DEVPOD_IDLE_SECONDS": "0.5"})
        with wait_until(begin_upload) as slow:
            slow.sendall(CODE[:-1])
            wait_until(lambda: contents(idle_files.snapshots))
            log.read(filled)
            assert b"ready" in log.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(2)
            slow.sendall(CODE[-1:])
            assert slow.recv(100).startswith(b"HTTP/1.1 201")
        assert server.wait(30) == 0


@pytest.fixture
def start_rank(new_pod, idle_files):
    def start(rank, script, attempt=1, **variables):
        pod = new_pod()
        pod.install()
        variables |= {
            "DEVPOD_JOB_ID": "abc",
            "DEVPOD_ATTEMPT": str(attempt),
            "NODE_RANK": str(rank),
            "DEVPOD_OUTPUT_DIR": str(pod.folder / "scratch"),
            "DEVPOD_COLLECTOR": idle_files.url,
            "DEVPOD_COLLECTOR_TICKET": sign(idle_files.hub_key, use="files", job="abc"),
        }
        return pod, pod.start_job("sh", "-c", script, env=variables, **PIPES)

    return start


def test_scratch_is_collected_by_rank_and_brought_back_for_a_retry(idle_files, start_rank):
    write(idle_files.snapshots, {f"{DIGEST}.tar.gz": CODE})
    first = "sh train.sh; cd $DEVPOD_OUTPUT_DIR; echo $NODE_RANK >model; echo mine >logs/own; exit 3"
    jobs = [start_rank(rank, first, DEVPOD_SNAPSHOT=DIGEST)[1] for rank in (0, 1)]
    idle_files.serve("files")
    assert [finish(job).returncode for job in jobs] == [3, 3]
    assert contents(idle_files.outputs / "abc") == {
        **{"model": b"0\n", "logs/own": b"mine\n", "logs/attempt-1/rank-0.log": b"rank 0\n"},
        **{"rank-1/model": b"1\n", "rank-1/logs/own": b"mine\n", "logs/attempt-1/rank-1.log": b"rank 1\n"},
    }

    again = "cd $DEVPOD_OUTPUT_DIR; cat model; find . -type f | sort; printenv DEVPOD_COLLECTOR_TICKET"
    for rank in (0, 1):
        found = finish(start_rank(rank, again, attempt=2)[1]).stdout.split()
        assert [name for name in found if "attempt-2" not in name] == [str(rank), "./logs/own", "./model"]


def test_a_stopped_rank_that_will_not_end_is_killed_in_time_to_be_collected(files, start_rank):
    script = "trap '' TERM; touch $DEVPOD_OUTPUT_DIR/model; echo started; sleep 600"
    _, job = start_rank(0, script, DEVPOD_GRACE="1")
    job.stdout.readline()
    job.terminate()
    assert finish(job).returncode == 137
    assert (files.outputs / "abc" / "model").exists()


@pytest.mark.parametrize("trouble", ["no collector", "bad disk"])
def test_a_collection_that_fails_fails_the_job(idle_files, start_rank, trouble):
    if trouble == "bad disk":
        idle_files.outputs.touch()
        idle_files.serve("files")
    pod, job = start_rank(1, "head -c 20000000 /dev/zero >$DEVPOD_OUTPUT_DIR/model", DEVPOD_PEER_WAIT="0")
    result = finish(job)
    assert (result.returncode, pod.report()["reason"]) == (74, "collection_failed")
    assert "outputs of rank 1 were not all saved" in result.stdout
    assert ("refused" if trouble == "no collector" else "outputs disk failed") in pod.report()["message"]
