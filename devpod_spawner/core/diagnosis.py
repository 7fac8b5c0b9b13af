"""Say in plain words what a pod waits for, or why it ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.image_faults import exit_fault, runtime_fault
from devpod_spawner.core.objects import (
    Obj,
    chosen_nodes,
    condition,
    container_status,
    container_statuses,
    has_ended,
    is_terminating,
    labels_of,
    moment,
)
from devpod_spawner.core.units import amount, describe_amount
from devpod_spawner.core.views import Stage

# The launcher's and the job wrapper's way to say "this cannot work"; the message tells why.
EXIT_CANNOT_START = 78
STAGER = "stage"

_PATIENCE_ON_A_CHOSEN_NODE = timedelta(seconds=8)
# The Cluster Autoscaler looks at pending pods every ten seconds.
_PATIENCE_FOR_AN_AUTOSCALER = timedelta(seconds=25)
_PATIENCE_FOR_A_FAILING_DISK = timedelta(seconds=20)
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CREATE_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_OVER_ITS_LOCAL_DISK = re.compile(r"Usage of EmptyDir volume|(ephemeral local|local ephemeral) storage")
_KEEP_LESS_ON_THE_NODE = (
    " It kept too much in /tmp or elsewhere outside your disks. Put large files on a disk, "
    "or give a job a larger --scratch."
)
_NOISE = re.compile(
    r'rpc error: code = \w+ desc = |failed to (pull and unpack image|resolve reference) "\S+": '
)
_PASSES_BY_ITSELF = re.compile(
    r"QPS exceeded|failed to sync \w+ cache|context deadline exceeded|is reserved for"
)


@dataclass(frozen=True)
class Progress:
    stage: Stage
    message: str
    has_just_begun: bool = False


STARTING_JUPYTER = Progress("jupyter", "Starting JupyterLab")


@dataclass(frozen=True)
class Ending:
    reason: str
    message: str
    exit_code: int | None = None

    @property
    def is_clean(self) -> bool:
        return self.reason == "completed"


def diagnose_start(
    pod: Obj, events: Sequence[Obj], unbound: Sequence[str], now: datetime
) -> Progress | Refusal:
    """`events` are the pod's and those of its `unbound` claims, oldest first."""
    if has_ended(pod):
        ending = explain_ending(pod)
        return Refusal(ending.reason, ending.message)
    age = now - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    if not pod["spec"].get("nodeName"):
        return _disk_trouble(events, age) or _waiting_for_a_node(pod, events, unbound, age)
    if failure := next(filter(None, (_container_failure(pod, s) for s in container_statuses(pod))), None):
        return failure
    if "running" in main_status(pod).get("state", {}):
        return STARTING_JUPYTER
    if has_just_begun(pod, events):
        return Progress("image", "Starting the containers", has_just_begun=True)
    if "running" in container_status(pod, STAGER).get("state", {}):
        return Progress("disks", "Staging the data")
    latest = _latest(
        events, "Pulling", "Pulled", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"
    )
    match latest.get("reason"):
        case "Pulling":
            return Progress("image", f"{latest['message']}. The first pull on a node can take minutes.")
        case "Pulled":
            return Progress("image", "Starting the containers")
        case "FailedMount" if re.search(r'(secret|configmap) "[^"]+" not found', latest["message"]):
            return Refusal(
                "mount_failed", f"A volume cannot be mounted: {_detail(latest)}. Tell your administrator."
            )
        case "FailedMount" | "FailedAttachVolume":
            return Progress("disks", f"Still attaching the disks: {_detail(latest)}")
        case "FailedCreatePodSandBox":
            return Progress("node", f"The node is still preparing the pod: {_detail(latest)}")
    return Progress("disks", f"Attaching the disks on {pod['spec']['nodeName']}")


def has_just_begun(pod: Obj, events: Sequence[Obj]) -> bool:
    """The kubelet's event of the user's container comes up to a second before the status that shows it."""
    status = main_status(pod)
    is_next = status.get("state", {}).get("waiting", {}).get("reason") == "PodInitializing"
    if not is_next or status.get("restartCount") or "podIP" not in pod["status"] or is_terminating(pod):
        return False
    container = f"spec.containers{{{pod['spec']['containers'][0]['name']}}}"
    starts = (event for event in events if event.get("reason") == "Started")
    return any(event["involvedObject"].get("fieldPath") == container for event in starts)


def _disk_trouble(events: Sequence[Obj], age: timedelta) -> Progress | Refusal | None:
    failed = _latest(events, "ProvisioningFailed")
    if not failed or "DeadlineExceeded" in failed["message"]:
        return None
    fact = f"The disk {failed['involvedObject']['name']} cannot be made: {_detail(failed)}"
    if age > _PATIENCE_FOR_A_FAILING_DISK or re.search(r"InvalidArgument|not support", failed["message"]):
        return Refusal("disk_unavailable", f"{fact}. Tell your administrator.")
    return Progress("disks", fact)


def _waiting_for_a_node(
    pod: Obj, events: Sequence[Obj], unbound: Sequence[str], age: timedelta
) -> Progress | Refusal:
    scheduled = condition(pod, "PodScheduled")
    rejected = scheduled.get("reason") == "Unschedulable"
    if unbound and (not rejected or "unbound" in scheduled["message"]):
        return Progress("disks", "Creating your disks")
    # The scheduler's word stands until its next try, up to ten seconds after the last disk is bound.
    is_outdated = rejected and "unbound immediate" in scheduled["message"]
    if not rejected or is_outdated or pod["status"].get("nominatedNodeName"):
        return Progress("node", "Finding a node")
    chosen = chosen_nodes(pod)
    if not chosen and (answer := _autoscalers_answer(events)):
        return answer
    if not chosen and names.GPU_TYPE in labels_of(pod):
        return Progress("node", "Waiting for the cluster to add a node. This can take minutes.")
    if age < (_PATIENCE_ON_A_CHOSEN_NODE if chosen else _PATIENCE_FOR_AN_AUTOSCALER):
        return Progress("node", "Finding a node")
    detail = _detail({"message": re.split(r"\.? (?:no new claims|preemption:)", scheduled["message"])[0]})
    return Refusal(
        "unschedulable", f"No node can take the pod: {detail}. Try again, or tell your administrator."
    )


def _autoscalers_answer(events: Sequence[Obj]) -> Progress | Refusal | None:
    for event in reversed(events):
        source = event.get("source", {}).get("component") or event.get("reportingComponent")
        if event["reason"] in ("TriggeredScaleUp", "Nominated"):
            return Progress("node", "The cluster is adding a node. This can take minutes.")
        declined = event["reason"] == "NotTriggerScaleUp" and "unbound" not in event["message"]
        if declined or (event["reason"] == "FailedScheduling" and source == "karpenter"):
            return Refusal(
                "cannot_grow",
                f"The cluster will not add a node: {_detail(event)}. Choose another type, or try again later.",
            )
    return None


def _container_failure(pod: Obj, status: Obj) -> Refusal | None:
    waiting = status.get("state", {}).get("waiting", {})
    if _PASSES_BY_ITSELF.search(waiting.get("message", "")):
        return None
    if waiting and (fault := runtime_fault(_container(pod, status["name"]), waiting.get("message", ""))):
        return Refusal("cannot_start", fault)
    if waiting.get("reason") in _PULL_FAILURES:
        return Refusal(
            "image_not_found",
            f"The image {_container(pod, status['name'])['image']} was not found, or cannot be pulled. "
            f"Choose another, or tell your administrator. The node says: {_detail(waiting)}.",
        )
    if waiting.get("reason") in _CREATE_FAILURES:
        fact = f"The container {status['name']} cannot start: {_detail(waiting)}"
        return Refusal("cannot_start", f"{fact}. Tell your administrator.")
    ended = status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated")
    if ended and ended["exitCode"] and pod["spec"].get("restartPolicy") != "Never":
        ending = _explain_exit(pod, status["name"], ended, with_output=True)
        return Refusal(ending.reason, ending.message)
    return None


def main_status(pod: Obj) -> Obj:
    return container_status(pod, pod["spec"]["containers"][0]["name"])


def explain_ending(pod: Obj) -> Ending:
    status, main = pod.get("status", {}), main_status(pod)
    ended = main.get("state", {}).get("terminated", {})
    # The kubelet makes up a code for a container that it never ran or has lost.
    code = None if ended.get("reason") == "ContainerStatusUnknown" else ended.get("exitCode")
    disruption = condition(pod, "DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        return Ending("time_limit", "It reached its time limit.", code)
    if status.get("reason") == "Evicted" or (disruption.get("status") == "True" and code != 0):
        detail = _detail(disruption or status)
        advice = _KEEP_LESS_ON_THE_NODE if _OVER_ITS_LOCAL_DISK.search(detail) else ""
        return Ending("evicted", f"Kubernetes evicted it: {detail}.{advice}", code)
    if status.get("reason"):
        return Ending("node_rejected", f"Its node gave it up ({status['reason']}): {_detail(status)}.", code)
    if code is not None:
        return _explain_exit(pod, main["name"], ended, with_output=False)
    for each in status.get("initContainerStatuses", []):
        if each.get("state", {}).get("terminated", {}).get("exitCode"):
            ending = _explain_exit(pod, each["name"], each["state"]["terminated"], with_output=True)
            return Ending("cannot_start", ending.message)
    return Ending("lost", "Its node lost track of it.")


def _explain_exit(pod: Obj, container: str, ended: Obj, *, with_output: bool) -> Ending:
    code, said = ended["exitCode"], ended.get("message", "").strip()
    # The runtime also says this of a container that outlived the kill of one of its processes.
    if code and ended.get("reason") == "OOMKilled":
        return out_of_memory(_container(pod, container), code)
    if code != EXIT_CANNOT_START and (fault := exit_fault(_container(pod, container), ended)):
        return Ending("cannot_start", fault, code or EXIT_CANNOT_START)
    if code == 0:
        return Ending("completed", "It finished.", 0)
    if (code == EXIT_CANNOT_START and said) or ended.get("reason") == "StartError":
        return Ending("cannot_start", said[-1000:], code)
    if with_output:
        output = f" Its last output: {said[-500:]}" if said else ""
        return Ending("exit_code", f"The container {container} exited with code {code}.{output}", code)
    return Ending("exit_code", f"It exited with code {code}.", code)


def out_of_memory(container: Obj, code: int) -> Ending:
    limit = container.get("resources", {}).get("limits", {}).get("memory")
    bound = f" at its limit of {describe_amount('memory', amount('memory', limit))}" if limit else ""
    advice = "More GPUs bring more memory, and a job can ask for its own."
    return Ending("out_of_memory", f"It ran out of memory{bound} (exit code {code}). {advice}", code)


def restart_notice(pod: Obj) -> str | None:
    main = main_status(pod)
    if ended := main.get("lastState", {}).get("terminated"):
        when = moment(ended.get("finishedAt"))
        cause = _explain_exit(pod, main["name"], ended, with_output=False).message
        return f"The pod restarted{f' at {when:%H:%M} UTC' if when else ''}. {cause}"
    return None


def _container(pod: Obj, name: str) -> Obj:
    containers: list[Obj] = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return next((each for each in containers if each["name"] == name), {"name": name})


def _latest(events: Sequence[Obj], *reasons: str) -> Obj:
    return next((event for event in reversed(events) if event.get("reason") in reasons), {})


def _detail(source: Obj) -> str:
    text = " ".join(_NOISE.sub("", source.get("message", "no detail given")).split()).rstrip(".")
    return text if len(text) <= 400 else f"{text[:150]} … {text[-240:]}"
