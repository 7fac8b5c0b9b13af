"""Logs: live, resumed, and after the pods have gone."""

import hashlib
import random

import pytest

from tests.support import wait_until
from tests.support.jobs import finished, has_said, log_of, log_records, submit

# Past what the kubelet keeps, with bytes that are no UTF-8, a progress bar, and a last line with no end.
NOISE = """
import os, random, sys, time
out, rank = sys.stdout.buffer, int(os.environ["NODE_RANK"])
out.write(random.Random(rank).randbytes(12 << 20)); out.flush()
while not os.path.exists(os.environ["DEVPOD_OUTPUT_DIR"] + "/go-on"): time.sleep(0.1)
out.write(b"\\r99%" * 100_000 + b"x" * (1 << 20))
"""


def noise(rank):
    return random.Random(rank).randbytes(12 << 20) + b"\r99%" * 100_000 + b"x" * (1 << 20)


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def ada(new_user):
    user = new_user()
    yield user
    user.clean_up()


def outputs_of(sandbox, user):
    return sandbox.claim_path(
        next(d["claim"] for d in user.api.get("disks").json() if d["name"] == "outputs")
    )


def wait_for_the_pods_to_go(sandbox, job_id):
    selector = f"--selector=devpod-spawner.io/job={job_id}"
    wait_until(lambda: not sandbox.kubectl("get", "pods", selector, "--output=name"), what="the pods to go")


def test_a_stream_that_is_dropped_again_and_again_has_no_gap_and_no_repeat(sandbox, ada):
    job_id = submit(ada, ["python", "-c", NOISE], nodes=2)
    folder = outputs_of(sandbox, ada) / job_id
    logs = {0: bytearray(), 1: bytearray()}

    def read(enough):
        cursor = ",".join(f"1.{rank}:{len(log)}" for rank, log in logs.items())
        for record in log_records(ada, job_id, follow=1, cursor=cursor):
            if record.get("end"):
                return True
            assert (record["offset"], record.get("note")) == (len(logs[record["rank"]]), None)
            logs[record["rank"]] += record["data"]
            if sum(map(len, logs.values())) >= enough:
                return False

    for mebibytes in (1, 5, 12):
        assert not read(mebibytes << 20)
    # The rest comes from the disk, and then from the stored tail.
    (folder / "go-on").touch()
    assert finished(ada, job_id)["state"] == "succeeded"
    wait_for_the_pods_to_go(sandbox, job_id)
    assert not read(20 << 20)
    assert read(2**40)
    for rank, log in logs.items():
        assert digest(log) == digest((folder / f"logs/attempt-1/rank-{rank}.log").read_bytes())
        assert log.endswith(noise(rank))


@pytest.mark.slow
def test_a_reader_that_is_far_behind_when_the_pod_goes_still_gets_everything(sandbox, ada):
    size = 96 << 20  # more than all the buffers on the way
    job_id = submit(
        ada, f"head -c {size} /dev/zero; until [ -e $DEVPOD_OUTPUT_DIR/go-on ]; do sleep 0.1; done"
    )
    records = log_records(ada, job_id, follow=1)
    first = next(records)
    (outputs_of(sandbox, ada) / job_id / "go-on").touch()
    finished(ada, job_id)
    wait_for_the_pods_to_go(sandbox, job_id)
    sizes = [len(record["data"]) for record in (first, *records)]
    assert sum(sizes) == size


@pytest.mark.slow
def test_the_tail_outlives_the_pod_and_the_file(sandbox, ada):
    job_id = submit(ada, "seq 100000")
    finished(ada, job_id)
    wait_for_the_pods_to_go(sandbox, job_id)
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    assert log_of(ada, job_id) == whole
    assert log_of(ada, job_id, offset=len(whole) - 7) == log_of(ada, job_id, tail=7) == "100000\n"

    (outputs_of(sandbox, ada) / job_id / "logs/attempt-1/rank-0.log").unlink()
    note, _, tail = log_of(ada, job_id).lstrip().partition("\n")
    assert note.startswith(f"[devpod] {len(whole) - 65536:,} bytes of the log cannot be shown")
    assert tail == whole[-65536:]


@pytest.mark.slow
def test_following_begins_before_the_job_and_goes_through_its_retries(ada):
    job_id = submit(ada, "echo attempt $DEVPOD_ATTEMPT; [ $DEVPOD_ATTEMPT = 2 ]", retries=1)
    assert log_of(ada, job_id, follow=1) == "attempt 1\n[devpod] Attempt 2\nattempt 2\n"


def test_a_job_and_its_log_are_its_owners_alone(ada, user):
    job_id = submit(ada, "echo '<script>private</script>'; sleep 600")
    has_said(ada, job_id, "private")
    own = ada.api.get(f"jobs/{job_id}/logs")
    assert (own.headers["Content-Type"], own.headers["X-Content-Type-Options"]) == (
        "text/plain; charset=utf-8",
        "nosniff",
    )
    reads = [("GET", path) for path in ("", "/logs", "/log-stream", "/trials")]
    for method, path in reads + [("POST", path) for path in ("/cancel", "/rerun", "/ticket")]:
        response = user.api.request(method, f"jobs/{job_id}{path}")
        assert (response.status_code, response.json()["reason"]) == (404, "no_such_job")
    assert user.api.get("jobs").json() == []
    assert ada.api.get(f"jobs/{job_id}/logs?rank=1").json()["reason"] == "no_such_rank"
