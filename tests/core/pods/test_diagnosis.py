from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.pods.diagnosis import diagnose_start, explain_ending, restart_notice
from devpod_spawner.core.pods.progress import Progress
from tests.core.values import NOON

NO_ROOM = "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available"


def pod(*, node="node1", state=None, last=None, chosen=False, gpus=False, **status):
    main = {"name": "notebook", "image": "torch:9", "resources": {"limits": {"memory": "8Gi"}}}
    statuses = [{"name": "notebook", "state": state or {}, "lastState": last or {}}]
    return {
        "metadata": {
            "creationTimestamp": NOON.isoformat(),
            "labels": {names.GPU_TYPE: "h100"} if gpus else {},
            "annotations": {names.NODE: "node1"} if chosen else {},
        },
        "spec": {"nodeName": node, "containers": [main], "restartPolicy": "OnFailure"},
        "status": {"phase": "Pending", "containerStatuses": statuses, **status},
    }


def unplaced(message=NO_ROOM, **rest):
    rejected = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    return pod(node=None, conditions=[rejected], **rest)


def event(reason, message="", **rest):
    return {"reason": reason, "message": message, "involvedObject": {"name": "home"}, **rest}


def waiting(reason, message):
    return pod(state={"waiting": {"reason": reason, "message": message}})


def exited(code, **rest):
    return {"terminated": {"exitCode": code, **rest}}


def said(given, *events, unbound=(), after=1):
    found = diagnose_start(given, events, unbound, NOON + timedelta(seconds=after))
    return f"{found.stage if isinstance(found, Progress) else 'FAILED ' + found.reason}: {found.message}"


def test_the_schedulers_word_on_disks_that_have_since_been_bound_ends_no_start():
    outdated = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found"
    assert said(unplaced(outdated), after=99) == "node: Finding a node"


def test_a_sidecar_that_cannot_be_pulled_is_named_though_the_users_container_runs():
    given = pod(state={"running": {}})
    assert said(given) == "jupyter: Starting JupyterLab"
    given["spec"]["containers"].insert(0, {"name": "sshd", "image": "sshd:1"})
    failed = {"waiting": {"reason": "ErrImagePull", "message": "connection refused"}}
    given["status"]["containerStatuses"].append({"name": "sshd", "state": failed})
    assert said(given).startswith("image: Still pulling the image sshd:1.")


def test_the_stages_of_a_slow_start():
    assert said(unplaced("pod has unbound immediate claims"), unbound=["home"], after=99).startswith(
        "disks: Creating"
    )
    assert said(pod(node=None)) == "node: Finding a node"
    assert said(pod()) == "disks: Attaching the disks on node1"
    assert (
        said(pod(), event("FailedAttachVolume", "Multi-Attach"))
        == "disks: Still attaching the disks: Multi-Attach"
    )
    assert said(pod(), event("Pulled"), event("Pulling", 'Pulling image "a"')).startswith(
        'image: Pulling image "a"'
    )
    assert said(pod(state={"running": {}})) == "jupyter: Starting JupyterLab"


@pytest.mark.parametrize(
    "reason", ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"]
)
def test_an_image_that_cannot_be_had_fails_at_once(reason):
    assert said(waiting(reason, "not found")).startswith(
        "FAILED image_not_found: The image torch:9 was not found"
    )


def test_the_runtimes_wrapping_is_left_out():
    wrapped = (
        'rpc error: code = NotFound desc = failed to pull and unpack image "torch:9": torch:9: not found'
    )
    assert said(waiting("ErrImagePull", wrapped)).endswith("The node says: torch:9: not found.")


def test_what_passes_by_itself_is_waited_out():
    assert "FAILED" not in said(waiting("ErrImagePull", "pull QPS exceeded"))
    assert "FAILED" not in said(waiting("CreateContainerConfigError", "failed to sync secret cache"))
    assert "FAILED" not in said(unplaced(nominatedNodeName="node1"), after=99)


def test_a_container_that_cannot_run_says_why():
    assert 'secret "x" not found' in said(waiting("CreateContainerConfigError", 'secret "x" not found'))
    missing = event("FailedMount", 'configmap "x" not found')
    assert said(pod(), missing, after=20).startswith("FAILED mount_failed")
    assert said(pod(last=exited(78, message="No Python.\n"))) == "FAILED cannot_start: No Python."
    assert said(pod(state=exited(2, message="oops"))).endswith("exited with code 2. Its last output: oops")


def test_only_a_pod_that_is_held_to_one_node_fails_on_the_schedulers_word():
    assert said(unplaced(chosen=True), after=5) == said(unplaced(), after=20) == "node: Finding a node"
    assert said(unplaced(chosen=True), after=10) == (
        "FAILED unschedulable: No node can take the pod: 0/2 nodes are available: 2 Insufficient cpu. "
        "Try again, or tell your administrator."
    )
    assert said(unplaced(), after=600) == (
        "node: Waiting for a node. The scheduler says: 0/2 nodes are available: 2 Insufficient cpu"
    )


@pytest.mark.parametrize(
    ("ended", "reason", "words"),
    [
        (pod(state=exited(0)), "completed", "finished"),
        (pod(state=exited(0, reason="OOMKilled")), "completed", "finished"),
        (pod(state=exited(137, reason="OOMKilled")), "out_of_memory", "at its limit of 8 GiB"),
        (pod(reason="Evicted", message="The node was low on disk."), "evicted", "low on disk"),
        (
            pod(reason="Evicted", message='Usage of EmptyDir volume "a" exceeds the limit'),
            "evicted",
            "in /tmp",
        ),
        (
            pod(reason="UnexpectedAdmissionError", message="no devices"),
            "node_rejected",
            "UnexpectedAdmissionError",
        ),
        (pod(state=exited(137, reason="ContainerStatusUnknown")), "lost", "lost track"),
    ],
)
def test_endings(ended, reason, words):
    assert explain_ending(ended).reason == reason
    assert words in explain_ending(ended).message


def test_a_restart_in_place_is_announced():
    killed = exited(137, reason="OOMKilled", finishedAt="2026-03-01T14:05:00Z")
    assert restart_notice(pod(last=killed)).startswith("The pod restarted at 14:05 UTC. It ran out of memory")
    assert restart_notice(pod()) is None
