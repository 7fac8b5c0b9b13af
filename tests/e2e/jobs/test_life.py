"""A job's life on real Kubernetes: its ranks, failures, retries and ends."""

import json
from datetime import UTC, datetime

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.manifests.placement import timestamp
from tests.support import wait_until
from tests.support.jobs import finished, has_said, job_when, log_of, read_job, submit
from tests.support.own_hub import extended_resource, own_hub

CHECKPOINTS = """
trap 'sleep 1; echo "saved in $DEVPOD_ATTEMPT" > $DEVPOD_OUTPUT_DIR/saved-$NODE_RANK; exit 0' TERM
cat $DEVPOD_OUTPUT_DIR/saved-$NODE_RANK 2>/dev/null && exit 0
echo training; sleep 600 & wait
"""
TWO_NODES = {"gpu": "toy:1", "nodes": 2}
# Holds two ranks until both are there, so that one's failure cannot stop the other before it has spoken.
MEET = (
    "cd $DEVPOD_OUTPUT_DIR; touch $DEVPOD_ATTEMPT.$NODE_RANK; "
    "until [ -e $DEVPOD_ATTEMPT.0 ] && [ -e $DEVPOD_ATTEMPT.1 ]; do sleep 0.1; done"
)


@pytest.fixture(scope="module")
def hub(sandbox):
    # Holds a rank back for as long as its owner's workspace has a file named hold-RANK.
    gate = {
        "name": "gate",
        "image": sandbox.images.sshd,
        "command": [
            "sh",
            "-c",
            "trap exit TERM; while [ -e /w/hold-$JOB_COMPLETION_INDEX ]; do sleep 0.1; done",
        ],
        "volumeMounts": [{"name": "devpod-disk-workspace", "mountPath": "/w"}],
        "securityContext": {
            "runAsUser": 1000,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 8)) as resource, own_hub(sandbox) as hub:
        toy = {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
        images = {"small": sandbox.images.base, "missing": sandbox.images.missing}
        hub.config = (
            f"c.DevPod.gpu_types = {{'toy': {toy}}}\n"
            f"c.DevPod.images = {images}\n"
            "c.DevPod.volumes = {'data': False, 'cache': False}\n"
            "c.DevPod.jobs = {'lost_node_after': '1s'}\n"
            f"c.KubeSpawner.init_containers = [{gate}]"
        )
        hub.start(hub.config)
        yield hub


@pytest.fixture
def short_peer_wait(hub):
    hub.start(f"{hub.config}\nc.DevPod.jobs['peer_wait'] = '12s'")
    yield
    hub.start(hub.config)


@pytest.fixture
def ada(hub):
    user = hub.user()
    yield user
    user.clean_up()


def objects_of(hub, job_id, kinds="jobs,pods,services,networkpolicies"):
    return json.loads(
        hub.kubectl("get", kinds, f"--selector=devpod-spawner.io/job={job_id}", "--output=json")
    )["items"]


def hold_rank_0(sandbox, hub, user):
    assert finished(user, submit(user, "touch hold-0"))["state"] == "succeeded"
    claim = next(disk["claim"] for disk in user.api.get("disks").json() if disk["name"] == "workspace")
    return sandbox.claim_path(claim, hub.namespace) / "hold-0"


@pytest.mark.slow
def test_each_way_to_fail_names_its_cause(hub, ada):
    eats_memory = (
        "[ $NODE_RANK = 0 ] && exec sleep 600; echo eating; exec python3 -c 'bytearray(b\"x\" * 2**30)'"
    )
    jobs = {
        "exit_code": submit(
            ada, f"echo from $NODE_RANK; {MEET}; [ $NODE_RANK = 1 ] && exit 3; sleep 600", **TWO_NODES
        ),
        "out_of_memory": submit(ada, eats_memory, **TWO_NODES),
        "image_not_found": submit(ada, "true", image="missing", retries=3),
        "time_limit": submit(ada, "sleep 600", duration="5s", retries=3),
        "cannot_start": submit(ada, "true", workdir="/nowhere"),
        "evicted": submit(ada, "head -c 9000000 /dev/zero > /scratch/x; sleep 600", scratch="1Mi"),
    }
    ended = {reason: finished(ada, job_id) for reason, job_id in jobs.items()}
    assert {reason: (job["state"], job["reason"]) for reason, job in ended.items()} == {
        reason: ("failed", reason) for reason in jobs
    }
    crashed, starved = ended["exit_code"], ended["out_of_memory"]
    assert (crashed["failed_rank"], crashed["exit_code"], crashed["attempt"]) == (1, 3, 1)
    assert crashed["last_lines"][-1] == "from 1"
    assert [rank["state"] for rank in crashed["ranks"]] == ["stopped", "failed"]
    assert len({rank["node"] for rank in crashed["ranks"]}) == 2
    assert starved["message"].startswith(
        "Rank 1: It ran out of memory at its limit of 256 MiB (exit code 137)"
    )
    assert "no-such-image" in ended["image_not_found"]["message"]
    assert "/nowhere" in ended["cannot_start"]["message"]
    assert len(ended["time_limit"]["attempts"]) <= 1

    for job_id in jobs.values():
        wait_until(lambda job_id=job_id: not objects_of(hub, job_id), what="the clean-up")
    assert {"[rank 0] from 0", "[rank 1] from 1"} <= set(log_of(ada, crashed["id"]).splitlines())


@pytest.mark.slow
def test_retries_restart_all_ranks_until_they_are_used_up(ada):
    script = (
        f"echo attempt $DEVPOD_ATTEMPT; {MEET}; "
        "[ $DEVPOD_ATTEMPT = {} ] && exit; [ $NODE_RANK = 0 ] && exit 7; sleep 600"
    )
    recovers, gives_up = (submit(ada, script.format(good), retries=1, **TWO_NODES) for good in (2, 3))
    assert [(each["reason"], each["exit_code"]) for each in finished(ada, recovers)["attempts"]] == [
        ("exit_code", 7),
        (None, 0),
    ]
    job = finished(ada, gives_up)
    assert (job["state"], job["attempt"], job["exit_code"]) == ("failed", 2, 7)
    for attempt in (1, 2):
        for rank in (0, 1):
            assert log_of(ada, gives_up, attempt=attempt, rank=rank).endswith(f"attempt {attempt}\n")


def test_cancel_and_the_time_limit_leave_time_to_checkpoint(hub, ada):
    cancelled, timed = submit(ada, CHECKPOINTS, **TWO_NODES), submit(ada, CHECKPOINTS, duration="1h")
    deaf = submit(ada, "trap '' TERM; echo training; sleep 600", grace="2s")
    for job_id, ranks in ((cancelled, 2), (deaf, 1)):
        has_said(ada, job_id, "training", ranks)
        ada.api.post(f"jobs/{job_id}/cancel").raise_for_status()
    has_said(ada, timed, "training")
    its_end = f"{names.EXPIRES_AT}={timestamp(datetime.now(UTC))}"
    hub.kubectl("annotate", "--overwrite", "pods", f"--selector={names.JOB}={timed}", its_end)
    ends = [finished(ada, job_id) for job_id in (cancelled, timed, deaf)]
    assert [(job["reason"], job["exit_code"]) for job in ends] == [
        ("cancelled", 0),
        ("time_limit", 0),
        ("cancelled", 137),
    ]
    reader = submit(ada, f"cat /outputs/{cancelled}/saved-* /outputs/{timed}/saved-*")
    finished(ada, reader)
    assert log_of(ada, reader) == "saved in 1\n" * 3


@pytest.mark.slow
@pytest.mark.usefixtures("short_peer_wait")
def test_a_rank_waits_for_a_late_peer_but_not_for_ever(sandbox, hub, ada):
    bob = hub.user()
    hold, _ = hold_rank_0(sandbox, hub, ada), hold_rank_0(sandbox, hub, bob)
    never = submit(bob, "true", **TWO_NODES)
    late = submit(ada, "getent hosts $MASTER_ADDR", **TWO_NODES)
    half = job_when(
        ada, late, lambda job: job["ranks"] and job["ranks"][1]["state"] == "running", "rank 1 to start"
    )
    assert half["state"] == "starting"
    hold.unlink()
    assert finished(ada, late)["state"] == "succeeded"
    job = finished(bob, never)
    assert (job["state"], job["reason"], job["failed_rank"]) == ("failed", "peer_missing", 1)
    assert "rank 0" in job["message"].lower()


@pytest.mark.slow
def test_of_two_jobs_that_need_all_nodes_one_runs_whole_and_the_other_holds_nothing(hub, ada):
    whole = {"gpu": "toy:8", "nodes": 2}
    first, second = submit(ada, "echo training; sleep 600", **whole), submit(ada, "true", **whole)
    dropped = submit(ada, "true", gpu="toy:1")
    has_said(ada, first, "training", 2)
    waiting = read_job(ada, second)
    assert (waiting["state"], waiting["reason"], objects_of(hub, second)) == ("queued", "no_free_gpus", [])
    assert ada.api.post(f"jobs/{dropped}/cancel").json()["state"] == "cancelled"
    ada.api.post(f"jobs/{first}/cancel")
    assert finished(ada, second)["state"] == "succeeded"


@pytest.mark.slow
def test_a_job_that_cannot_be_placed_whole_gives_its_nodes_back(sandbox, hub, ada):
    # Admission does not know of other pods' rules, so only the scheduler finds the second node barred.
    owner = hub.kubectl("create", "--filename=-", "--output=name", input=json.dumps(_barrier(sandbox, ada)))
    job_id = submit(ada, "true", **TWO_NODES)
    job_when(ada, job_id, lambda job: job["reason"] == "unplaced", "giving up its place")
    wait_until(lambda: not objects_of(hub, job_id), what="its pods to go")
    assert read_job(ada, job_id)["state"] == "queued"
    assert ada.api.get("gpus").json()[0]["free"] == 16
    hub.kubectl("delete", owner.strip(), "--wait=false")


def _barrier(sandbox, user):
    jobs = {
        "labelSelector": {"matchLabels": {"devpod-spawner.io/kind": "job"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "nodeName": sandbox.nodes[1],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [jobs]}},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{"name": "pause", "image": sandbox.images.pause, "securityContext": confined}],
        "terminationGracePeriodSeconds": 0,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "barrier"}, "spec": spec}


def test_a_drain_costs_no_retry_and_the_job_resumes_from_its_checkpoint(sandbox, hub, ada):
    job_id = submit(ada, CHECKPOINTS, **TWO_NODES)
    has_said(ada, job_id, "training", 2)
    node = read_job(ada, job_id)["ranks"][1]["node"]
    try:
        sandbox.kubectl(
            "drain", node, f"--pod-selector=devpod-spawner.io/job={job_id}", "--delete-emptydir-data"
        )
    finally:
        sandbox.kubectl("uncordon", node)
    job = finished(ada, job_id)
    assert (job["state"], [each["reason"] for each in job["attempts"]]) == ("succeeded", ["node_lost", None])
    assert log_of(ada, job_id, attempt=2).count("saved in 1") == 2
    assert "training" in log_of(ada, job_id, attempt=1, rank=1)


@pytest.mark.slow
def test_an_evicted_job_says_that_it_ran_again_unless_it_must_not(hub, ada):
    script = "[ $DEVPOD_ATTEMPT = 2 ] || { echo training; sleep 600; }"
    again, once = submit(ada, script), submit(ada, script, requeue=False)
    for job_id in (again, once):
        has_said(ada, job_id, "training")
        name = objects_of(hub, job_id, "pods")[0]["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{hub.namespace}/pods/{name}/eviction"
        hub.kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))
    ends = [finished(ada, job_id) for job_id in (again, once)]
    assert [(job["state"], job["reason"], job["attempt"], len(job["warnings"])) for job in ends] == [
        ("succeeded", None, 2, 1),
        ("failed", "node_lost", 1, 0),
    ]
    told = {(again, "requeued"), (once, "node_lost")}
    wait_until(lambda: told <= {(each["job"], each["kind"]) for each in ada.api.get("notices").json()})


def test_a_job_waits_for_a_quota_on_services_and_others_pass_it(hub, ada):
    hub.kubectl("create", "service", "clusterip", "other", "--clusterip=None")
    hub.kubectl("create", "quota", "one-service", "--hard=services=1")
    try:
        wait_until(lambda: hub.kubectl("get", "quota", "one-service", "-ojsonpath={.status.used}"))
        waits, dropped = (submit(ada, "true", **TWO_NODES) for _ in range(2))
        assert finished(ada, submit(ada, "true", gpu="toy:8"))["state"] == "succeeded"
        job = job_when(ada, waits, lambda job: job["reason"] == "quota_exceeded", "its reason")
        assert (job["state"], "one-service" in job["message"], objects_of(hub, waits)) == ("queued", True, [])
        ada.api.post(f"jobs/{dropped}/cancel")
        assert finished(ada, dropped)["state"] == "cancelled"
    finally:
        hub.kubectl("delete", "quota/one-service", "service/other")
    assert finished(ada, waits)["state"] == "succeeded"
    assert objects_of(hub, dropped) == []


@pytest.mark.slow
def test_a_job_moves_off_a_lost_node_without_a_retry(sandbox, ada):
    job_id = submit(ada, "[ $DEVPOD_ATTEMPT = 2 ] || { echo training; sleep 600; }", gpu="toy:1")
    has_said(ada, job_id, "training")
    node = read_job(ada, job_id)["node"]
    with sandbox.node_lost(node):
        job = finished(ada, job_id)
    assert (job["state"], job["attempts"][0]["reason"]) == ("succeeded", "node_lost")
    assert job["node"] != node
