"""Pods and records for the ledger's tests. Times are hours after a Sunday noon, 12 before a week starts."""

from datetime import timedelta

from devpod_spawner.core import names
from devpod_spawner.core.manifests.jobs.launch import RANK_ANNOTATION
from devpod_spawner.core.usage.pod_times import UsageRecord
from tests.core.values import NOON

DAY = timedelta(days=1)


def at(hours):
    return NOON + timedelta(seconds=round(hours * 3600))


def pod(uid, start, end=None, *, owner="gh1", gpus=2, job=None, preemptible=False, code=0):
    """With no `start`, it has no node yet."""
    labels = {names.KIND: "job" if job else "pod", names.OWNER: owner, names.GPUS: str(gpus)}
    labels |= {names.GPU_TYPE: "h100"} if gpus else {}
    labels |= {names.JOB: job, names.LAUNCH: names.launch(job, 1)} if job else {}
    labels |= {names.PREEMPTIBLE: "true"} if preemptible else {}
    metadata = {"uid": uid, "name": uid, "namespace": "hub", "labels": labels}
    metadata["annotations"] = {RANK_ANNOTATION: "0"} if job else {}
    metadata["creationTimestamp"] = at((start or 0) - 1).isoformat()
    spec, status = {"containers": [{"name": "main"}]}, {"phase": "Pending"}
    if start is not None:
        spec["nodeName"] = "node"
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(start).isoformat()}
        status = {"phase": "Running", "conditions": [bound]}
    if end is not None:
        ended = {"terminated": {"exitCode": code, "finishedAt": at(end).isoformat()}}
        status["phase"] = "Failed" if code else "Succeeded"
        status["containerStatuses"] = [{"name": "main", "state": ended}]
    return {"metadata": metadata, "spec": spec, "status": status}


def killing(uid, hours):
    return {
        "metadata": {"name": f"{uid}.1", "namespace": "hub"},
        "involvedObject": {"uid": uid},
        "reason": "Killing",
        "lastTimestamp": at(hours).isoformat(),
    }


def usage_record(uid, start, end=None, **fields):
    usual = {"run": uid, "kind": "pod", "owner": "gh1", "name": "default", "gpu_type": "h100", "gpus": 2}
    ending = {} if end is None else {"ended_at": at(end), "ending": "completed"}
    return UsageRecord(uid=uid, started_at=at(start), **{**usual, "preemptible": False, **ending, **fields})
