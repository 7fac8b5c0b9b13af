import pytest

from tests.agent.local_pod import PIPES, finish
from tests.support.free_ports import free_ports


@pytest.fixture
def ranks(new_pod):
    [port] = free_ports(1)
    pods = [new_pod(address=f"127.0.0.1{rank}", agent_port=port) for rank in range(3)]
    for rank, pod in enumerate(pods):
        pod.environment |= {
            "DEVPOD_JOB_ID": "j1",
            "DEVPOD_PEERS": "127.0.0.1{rank}",
            "NNODES": "3",
            "NODE_RANK": str(rank),
            "NPROC_PER_NODE": "8",
        }
        pod.sidecar = pod.serve("sidecar")
    return pods


def test_ranks_wait_for_a_late_one_and_none_is_left_waiting_for_one_that_has_gone(ranks):
    # Each pod goes the moment its command runs, sidecar and all.
    def start(pod):
        return pod.start_job("sh", "-c", f"kill -9 {pod.sidecar.pid}; cat {pod.folder}/tmp/hostfile", **PIPES)

    early = [start(pod) for pod in ranks[1:]]
    for job in early:
        assert "is waiting for rank" in job.stdout.readline()
    with ranks[0].http(None) as late, ranks[1].http(None) as waiting:
        assert (late.get("ready").status_code, waiting.get("ready").status_code) == (503, 200)
    for result in map(finish, [start(ranks[0]), *early]):
        assert result.returncode == 0
        assert result.stdout.endswith("".join(f"127.0.0.1{rank} slots=8\n" for rank in range(3)))


def test_a_rank_that_never_appears_is_named_and_a_stop_ends_the_wait(ranks):
    patient = ranks[2].start_job("touch", "ran", **PIPES)
    patient.stdout.readline()
    assert ranks[1].job("touch", "ran", env={"DEVPOD_PEER_WAIT": "1"}).returncode == 78
    assert ranks[1].report()["reason"] == "peer_missing"
    assert ranks[1].report()["message"].startswith("Rank 0 (127.0.0.10) did not appear within 1 s.")

    patient.terminate()
    assert finish(patient).returncode == 143
    assert ranks[2].report()["signalled"]
    assert not any((pod.home / "ran").exists() for pod in ranks)
