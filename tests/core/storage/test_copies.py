import json
from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.profiling import DEDICATED
from devpod_spawner.core.manifests.disk_copy import copy_pod_manifest, runner_from_pod, runner_from_settings
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.storage.copies import after_attempt, why_it_cannot_start, why_to_give_up
from devpod_spawner.core.storage.dependents import check_unused, dependants
from tests.core.storage.values import copied, copy_state, cut, disk, filling, inventory
from tests.core.values import ADA, H100, NOON, settings

SUM = "a" * 64
REPORT = json.dumps({"checksum": SUM, "used_bytes": 1})
DAY = timedelta(days=1)


def ended(code, message="", reason="Error", **status):
    state = {"terminated": {"exitCode": code, "message": message, "reason": reason}}
    return {
        "metadata": {},
        "spec": {"containers": [{"name": "copy"}]},
        "status": {
            "phase": "Failed" if code else "Succeeded",
            "containerStatuses": [{"name": "copy", "state": state}],
            **status,
        },
    }


def mounting(kind="pod", *, created=NOON, labels=(), phase="Running", **metadata):
    return {
        "metadata": {
            "labels": {names.KIND: kind, **dict(labels)},
            "creationTimestamp": created.isoformat(),
            **metadata,
        },
        "spec": {"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": "source"}}]},
        "status": {"phase": phase},
    }


def test_only_a_pod_that_reports_its_checksum_makes_a_copy_whole():
    whole = after_attempt(copy_state(attempts=1, expected_checksum=SUM), ended(0, REPORT))
    assert (whole.is_verified, whole.checksum, whole.failure) == (True, SUM, None)
    assert after_attempt(copy_state(from_claim=None, from_volume_snapshot="s"), ended(0)).is_verified


@pytest.mark.parametrize("pod", [None, ended(137), ended(137, REPORT), ended(0), ended(0, REPORT[:30])])
def test_a_copy_that_is_cut_short_is_tried_three_times(pod):
    assert after_attempt(copy_state(attempts=2), pod) == copy_state(attempts=2)
    last = after_attempt(copy_state(attempts=3), pod)
    assert (last.is_verified, last.failure.startswith("It was cut short 3 times.")) == (False, True)


@pytest.mark.parametrize(
    ("pod", "why"),
    [
        (ended(78, "The new disk filled up.\x1b"), "The new disk filled up."),
        (ended(137, reason="OOMKilled"), "than the copy has memory for"),
        (ended(0, REPORT), "its checksum differs"),
    ],
)
def test_what_another_try_would_not_mend_fails_at_once(pod, why):
    outcome = after_attempt(copy_state(attempts=1, expected_checksum="b" * 64), pod)
    assert (outcome.is_verified, why in outcome.failure, outcome.failure.isprintable()) == (False, True, True)


def test_a_copy_waits_a_while_for_a_node_but_not_for_a_missing_image():
    pod, full = mounting("copy", phase="Pending"), Refusal("unschedulable", "No node.")
    assert why_it_cannot_start(pod, Progress("node", "Finding a node"), NOON + DAY) is None
    assert why_it_cannot_start(pod, full, NOON + timedelta(minutes=1)) is None
    assert why_it_cannot_start(pod, full, NOON + DAY).endswith("No node.")
    assert why_it_cannot_start(pod, Refusal("image_not_found", "No image."), NOON).endswith("No image.")


def test_only_a_stops_copy_gives_way_to_a_pod_that_starts():
    at_stop, manual = copied("s", "creating", origin="stop"), copied("s", "creating")
    assert "A pod was started" in why_to_give_up(at_stop, copy_state(), [mounting()], DAY, NOON)
    assert why_to_give_up(at_stop, copy_state(), [mounting(created=NOON - DAY)], DAY, NOON) is None
    assert why_to_give_up(manual, copy_state(), [mounting()], DAY, NOON) is None
    assert why_to_give_up(manual, copy_state(), [], DAY, NOON + 2 * DAY) == "It took longer than 1d."


def test_all_that_holds_a_claim_is_named():
    found = dependants(
        pods=[
            mounting(annotations={names.HUB_SERVER: "big"}),
            mounting(phase="Succeeded"),
            mounting("job", labels={names.JOB: "sweep-1"}),
            mounting("job", labels={names.JOB: "sweep-2"}),
        ],
        jobs=[{"spec": {"template": mounting("job", labels={names.JOB: "again"})}}],
        waiting=[QueueItem("pod_1", "pod", "gh1", "later", ResourceRequest(claims=["source"]), NOON)],
        claims=[filling(disk("clone")), filling(disk("broken"), failure="It broke.")],
        snapshots=inventory(cut("slow", None), copied("done")).snapshots,
        pending_snapshots=["source"],
        now=NOON,
    )
    with pytest.raises(Refusal) as refused:
        check_unused("It", found["source"])
    assert refused.value.message.startswith(
        "It is in use by the pod big, the job sweep, the job again, the waiting pod later, "
        "the copy to the disk clone and 2 more."
    )


def test_a_copy_runs_as_its_user_with_the_source_read_only_and_nothing_else_of_theirs():
    main = {"name": "notebook", "image": "i", "env": [{"name": "TOKEN", "value": "hush"}]}
    base = {"spec": {"containers": [main], "securityContext": {"runAsUser": 2001, "supplementalGroups": [7]}}}
    runner = runner_from_settings(base, settings(), ADA, [{"key": "gpu"}])
    pod = copy_pod_manifest(disk("clone"), copy_state(runner=runner), settings())
    (container,) = pod["spec"]["containers"]
    assert (container["securityContext"]["runAsUser"], container["image"]) == (2001, "sshd:1")
    assert (pod["spec"]["securityContext"]["supplementalGroups"], pod["spec"]["tolerations"]) == (
        [7],
        [{"key": "gpu"}],
    )
    assert [each["mountPath"] for each in container["volumeMounts"] if each.get("readOnly")] == ["/mnt/from"]
    assert "hush" not in json.dumps(pod)
    assert "secretRef" not in json.dumps(pod)


def test_a_stops_copy_leaves_the_gpu_node_and_is_root_where_its_user_can_be():
    main = {
        "securityContext": {"runAsUser": 0, "runAsGroup": 100},
        "env": [{"name": "DEVPOD_UID", "value": "2001"}],
    }
    selector = H100 | DEDICATED | {"rack": "r1", "pool": "users"}
    pod = {
        "metadata": {"annotations": {names.TOPOLOGY_KEY: "rack"}},
        "spec": {"containers": [main], "affinity": {"pinned": 1}, "nodeSelector": selector},
    }
    runner = runner_from_pod(pod, settings(accounts={"sudo": True}), ADA, H100, [])
    (container,) = runner["containers"]
    assert (runner["nodeSelector"], "affinity" in runner) == ({"pool": "users"}, False)
    assert (container["securityContext"]["runAsUser"], container["env"][0]["value"]) == (0, "2001:100")
    assert "SETUID" in container["securityContext"]["capabilities"]["add"]
