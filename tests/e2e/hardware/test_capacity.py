"""What a node has room for: refusals, work without GPUs, and its own disk."""

import pytest

from tests.support import wait_until
from tests.support.jobs import finished, submit
from tests.support.own_hub import own_hub


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        (["--nodes=512"], "This needs 512 nodes, and the cluster has 2"),
        (["--memory=19Gi"], "The rest of a GPU node is kept for its GPUs"),
        (["--gpu=h100:1", "--memory=19Ti"], "more than a node holds for work with 1 × "),
        (["--scratch=500Ti"], "of local disk, more than a node holds"),
    ],
)
def test_what_could_never_start_or_would_strand_gpus_is_refused_at_once(user, wishes, words):
    refused = user.ctl("run", "--workdir=/tmp", *wishes, "--", "true", check=False)
    assert refused.returncode
    assert words in refused.stderr
    assert user.api.get("jobs").json() == []


def test_a_disk_cannot_be_grown_beyond_reason(user):
    assert "2048 GiB at most" in user.ctl("disk", "resize", "data", "500Ti", check=False).stderr


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        settings = {"storage": {"max_temporary": "600Mi"}, "idle": {"sample_every": "1s"}}
        hub.start(f"c.DevPod.update({settings})")
        yield hub


@pytest.mark.slow
def test_a_job_that_fills_tmp_is_ended_and_told_why(hub):
    user = hub.user()
    job = finished(user, submit(user, "fallocate -l 700M /tmp/large && sleep 600"))
    assert (job["state"], job["reason"]) == ("failed", "evicted")
    assert "Put large files on a disk" in job["message"]


@pytest.mark.slow
def test_an_empty_disk_that_is_larger_than_its_server_shows_as_empty(hub):
    user = hub.user()
    user.ctl("disk", "resize", "data", "1Ti")
    user.up()
    disk = wait_until(lambda: (its := user.api.get("disks/data").json())["used_bytes"] is not None and its)
    assert (disk["size_bytes"], disk["used_bytes"] < 2**20) == (2**40, True)
    user.down()
