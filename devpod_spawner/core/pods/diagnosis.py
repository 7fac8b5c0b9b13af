"""Say in plain words what a pod waits for, or why it ended.

A start ends early only on a cause that is known to be final and still holds. All else is progress, with its text shown.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from devpod_spawner.core.containers import SIDECAR, main_container
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import (
    Node,
    Obj,
    condition,
    container_named,
    container_status,
    container_statuses,
    created_at,
    has_ended,
    is_terminating,
    moment,
    termination_of,
)
from devpod_spawner.core.pods import final_causes
from devpod_spawner.core.pods.events import detail, first_seen, is_recent, last_seen, latest
from devpod_spawner.core.pods.pending_pods import diagnose_pending
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.pods.pulls import describe_pull
from devpod_spawner.core.settings.devpod import AGENT_FOLDER
from devpod_spawner.core.units import amount, describe_amount

# The way of a dev pod's init, and of the job wrapper, to say "this cannot work"; the message tells why.
EXIT_CANNOT_START = 78
STAGER = "stage"

# Another controller may be about to make it.
_TIMEOUT_FOR_A_SECRET = timedelta(seconds=15)
# An init container may need a network or a service that a new node does not have yet.
_MOST_RESTARTS_OF_A_HELPER = 3
_BAD_IMAGE_NAMES = ("InvalidImageName", "ErrImageNeverPull")
_PULL_FAILURES = (
    "ErrImagePull",
    "ImagePullBackOff",
    "RegistryUnavailable",
    "ImageInspectError",
    "SignatureValidationFailed",
)
_CREATE_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_OVER_ITS_LOCAL_DISK = re.compile(r"Usage of EmptyDir volume|(ephemeral local|local ephemeral) storage")
_KEEP_LESS_ON_THE_NODE = (
    " It kept too much in /tmp or elsewhere outside your disks. Put large files on a disk, "
    "or give a job a larger scratch disk (--scratch)."
)
STARTING_JUPYTER = Progress("jupyter", "Starting JupyterLab")

_OTHER_PROCESSOR = re.compile(
    r"exec format error|no match for platform|no image found in .* for architecture"
)
_NO_SHELL = re.compile(r'exec:? "?sh"?:? (executable file not found|failed: No such file|not found)')
_CLOSED = re.compile(r'exec: "(/[^"]+)".*permission denied')
# The wrapper's report, and the init's log or traceback.
_OURS = re.compile(rf"\A\{{|^devpod: |{AGENT_FOLDER}/agent", re.MULTILINE)
_AT_ONCE = timedelta(seconds=3)
_SOON = timedelta(seconds=60)


@dataclass(frozen=True)
class Ending:
    """Why a pod ended: a reason for programs, and a message for its user."""

    reason: str
    message: str
    exit_code: int | None = None

    @property
    def is_clean(self) -> bool:
        return self.reason == "completed"


def diagnose_start(
    pod: Obj, events: Sequence[Obj], unbound: Sequence[str], now: datetime, nodes: Iterable[Node] = ()
) -> Progress | Refusal:
    """How far a pod's start is, or why it has failed. `events` are its own and its `unbound` claims', oldest first."""
    if has_ended(pod):
        ending = explain_ending(pod)
        return Refusal(ending.reason, ending.message)
    if not pod["spec"].get("nodeName"):
        return diagnose_pending(pod, events, unbound, nodes, now)
    troubles = list(filter(None, (_container_trouble(pod, s, events) for s in container_statuses(pod))))
    if failure := next((each for each in troubles if isinstance(each, Refusal)), None):
        return failure
    if "running" in main_status(pod).get("state", {}):
        # It runs nothing until the sidecar has brought our programs.
        sidecar = container_status(pod, SIDECAR)
        return (sidecar and _container_trouble(pod, sidecar, events)) or STARTING_JUPYTER
    if has_just_begun(pod, events):
        return Progress("image", "Starting the containers", has_just_begun=True)
    if "running" in container_status(pod, STAGER).get("state", {}):
        return Progress("disks", "Staging the data")
    return troubles[0] if troubles else _kubelets_step(pod, events, nodes, now)


def _kubelets_step(
    pod: Obj, events: Sequence[Obj], nodes: Iterable[Node], now: datetime
) -> Progress | Refusal:
    step = latest(
        events,
        "Pulling",
        "Pulled",
        "FailedMount",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "NetworkNotReady",
    )
    match step.get("reason"):
        case "Pulling":
            return Progress(
                "image", f"{describe_pull(step, nodes, now)} The first pull on a node can take minutes."
            )
        case "Pulled":
            return Progress("image", "Starting the containers")
        case "FailedMount" if _will_not_mount(pod, step, now):
            return Refusal(
                "mount_failed", f"A volume cannot be mounted: {detail(step)}. Tell your administrator."
            )
        case "FailedMount" | "FailedAttachVolume":
            return Progress("disks", f"Still attaching the disks: {detail(step)}", is_retrying=True)
        case "FailedCreatePodSandBox" | "NetworkNotReady":
            return Progress("node", f"The node is still preparing the pod: {detail(step)}", is_retrying=True)
    return Progress("disks", f"Attaching the disks on {pod['spec']['nodeName']}")


def _will_not_mount(pod: Obj, failure: Obj, now: datetime) -> bool:
    is_mounted = condition(pod, "PodReadyToStartContainers").get("status") == "True"
    lasted = (last_seen(failure) or now) - (first_seen(failure) or created_at(pod))
    still_holds = not is_mounted and lasted >= _TIMEOUT_FOR_A_SECRET and is_recent(failure, now)
    return still_holds and final_causes.is_final_mount(failure["message"])


def has_just_begun(pod: Obj, events: Sequence[Obj]) -> bool:
    """Whether the user's container has started by the kubelet's event, which can be a second ahead of the status."""
    status = main_status(pod)
    is_next = status.get("state", {}).get("waiting", {}).get("reason") == "PodInitializing"
    if not is_next or status.get("restartCount") or "podIP" not in pod["status"] or is_terminating(pod):
        return False
    container = f"spec.containers{{{main_container(pod)['name']}}}"
    starts = (event for event in events if event.get("reason") == "Started")
    return any(event["involvedObject"].get("fieldPath") == container for event in starts)


def _container_trouble(pod: Obj, status: Obj, events: Sequence[Obj]) -> Progress | Refusal | None:
    state, container = status.get("state", {}), container_named(pod["spec"], status["name"])
    if "running" in state:
        return None
    waiting = state.get("waiting", {})
    if fault := runtime_fault(container, waiting.get("message", "")):
        return Refusal("cannot_start", fault)
    if waiting.get("reason") in (*_PULL_FAILURES, *_BAD_IMAGE_NAMES):
        return _pull_trouble(container, waiting, events)
    if waiting.get("reason") in _CREATE_FAILURES:
        return _creation_trouble(status["name"], waiting)
    ended = state.get("terminated") or status.get("lastState", {}).get("terminated")
    if not (ended and ended["exitCode"]) or pod["spec"].get("restartPolicy") == "Never":
        return None
    ending = _explain_exit(pod, status["name"], ended, with_output=True)
    if ended.get("reason") == "StartError" and not runtime_fault(container, ended.get("message", "")):
        return _creation_trouble(status["name"], ended)
    # These two reasons are the node's, for a container that it has lost.
    is_users = status is main_status(pod) and ended.get("reason") not in ("ContainerStatusUnknown", "Unknown")
    if (
        is_users
        or ending.reason != "exit_code"
        or status.get("restartCount", 0) >= _MOST_RESTARTS_OF_A_HELPER
    ):
        return Refusal(ending.reason, ending.message)
    return Progress("image", f"Trying again. {ending.message}", is_retrying=True)


def _pull_trouble(container: Obj, waiting: Obj, events: Sequence[Obj]) -> Progress | Refusal:
    image, said = container["image"], waiting.get("message", "")
    if waiting["reason"] == "ImagePullBackOff":
        # Older kubelets give the cause of a back-off only in an event.
        prefix = f'Failed to pull image "{image}": '
        failures = [each["message"] for each in events if each.get("message", "").startswith(prefix)]
        said = re.sub(r'^Back-off pulling image "\S+"(: ErrImagePull)?(: )?', "", said)
        said = said or (failures[-1].removeprefix(prefix) if failures else "it will try again")
    if fault := runtime_fault(container, said):
        return Refusal("cannot_start", fault)
    why = detail({"message": said})
    if waiting["reason"] in _BAD_IMAGE_NAMES or final_causes.is_final_pull(said):
        return Refusal(
            "image_not_found",
            f"The image {image} was not found, or cannot be pulled. "
            f"Choose another, or tell your administrator. The node says: {why}.",
        )
    return Progress("image", f"Still pulling the image {image}. The node says: {why}", is_retrying=True)


def _creation_trouble(container: str, state: Obj) -> Progress | Refusal:
    if final_causes.is_final_creation(state.get("message", "")):
        message = f"The container {container} cannot start: {detail(state)}. Tell your administrator."
        return Refusal("cannot_start", message)
    message = f"Still starting the container {container}. The node says: {detail(state)}"
    return Progress("image", message, is_retrying=True)


def main_status(pod: Obj) -> Obj:
    return container_status(pod, main_container(pod)["name"])


def variables_report(pod: Obj) -> str | None:
    """What a stopped dev pod said of its notebooks' variables: see agent/init/notebook_variables.py."""
    said: str = termination_of(main_status(pod)).get("message", "")
    return "".join(filter(str.isprintable, said[:2000])) if said.startswith("Variables: ") else None


def explain_ending(pod: Obj) -> Ending:
    status, main = pod.get("status", {}), main_status(pod)
    ended = termination_of(main)
    # The kubelet makes up a code for a container that it never ran or has lost.
    code = None if ended.get("reason") == "ContainerStatusUnknown" else ended.get("exitCode")
    disruption = condition(pod, "DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        return Ending("time_limit", "It reached its time limit.", code)
    if status.get("reason") == "Evicted" or (disruption.get("status") == "True" and code != 0):
        why = detail(disruption or status)
        advice = _KEEP_LESS_ON_THE_NODE if _OVER_ITS_LOCAL_DISK.search(why) else ""
        return Ending("evicted", f"Kubernetes evicted it: {why}.{advice}", code)
    if status.get("reason"):
        return Ending("node_rejected", f"Its node gave it up ({status['reason']}): {detail(status)}.", code)
    if code is not None:
        return _explain_exit(pod, main["name"], ended, with_output=False)
    for each in status.get("initContainerStatuses", []):
        if termination_of(each).get("exitCode"):
            ending = _explain_exit(pod, each["name"], termination_of(each), with_output=True)
            return Ending("cannot_start", ending.message)
    return Ending("lost", "Its node lost track of it.")


def _explain_exit(pod: Obj, container: str, ended: Obj, *, with_output: bool) -> Ending:
    code, said = ended["exitCode"], ended.get("message", "").strip()
    # The runtime also says this of a container that outlived the kill of one of its processes.
    if code and ended.get("reason") == "OOMKilled":
        return out_of_memory(container_named(pod["spec"], container), code)
    if code != EXIT_CANNOT_START and (fault := exit_fault(container_named(pod["spec"], container), ended)):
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
    advice = "Take more GPUs, or ask for more memory (`--memory` on `devpodctl up`, `resize` or `run`)."
    return Ending("out_of_memory", f"It ran out of memory{bound} (exit code {code}). {advice}", code)


def restart_notice(pod: Obj) -> str | None:
    main = main_status(pod)
    if ended := main.get("lastState", {}).get("terminated"):
        when = moment(ended.get("finishedAt"))
        cause = _explain_exit(pod, main["name"], ended, with_output=False).message
        return f"The pod restarted{f' at {when:%H:%M} UTC' if when else ''}. {cause}"
    return None


def runtime_fault(container: Obj, said: str) -> str | None:
    """The fault of the image, if any, going by what the node `said` of a container that it could not pull or start."""
    image = container.get("image")
    if _OTHER_PROCESSOR.search(said):
        return (
            f"The image {image} is not built for the processor of its node. "
            "Choose a build for that architecture (amd64 or arm64), or one for both."
        )
    if "argument list too long" in said.lower():
        return (
            "A variable or an argument is over the 128 KiB that Linux allows. If you keep a secret of that size, "
            "remove it: see `devpodctl secret ls`."
        )
    if _NO_SHELL.search(said):
        if any(variable["name"] == "PATH" for variable in container.get("env", ())):
            return "The variable PATH replaces the image's own, and has no shell (sh) on it. Add /bin to it."
        return f"The image {image} has no shell (sh) on its PATH. Choose one with a shell and Python 3.10 or later."
    if closed := _CLOSED.search(said):
        return (
            f"The image {image} expects root: other users cannot run its ENTRYPOINT, {closed[1]}. "
            "Choose another, or ask your administrator to let it run as root."
        )
    return None


def exit_fault(container: Obj, ended: Obj) -> str | None:
    """The fault of the image, if any, in a container that `ended`. None once our own program has run in it."""
    said, code = ended.get("message", "").strip(), ended["exitCode"]
    if ended.get("reason") == "StartError":
        return runtime_fault(container, said)
    began, finished = moment(ended.get("startedAt")), moment(ended.get("finishedAt"))
    # A clean end leaves no output to go by, and 129 to 192 are signals.
    if not (began and finished) or finished - began > (_SOON if code else _AT_ONCE) or 128 < code <= 192:
        return None
    if _OURS.search(said):
        return None
    if fault := runtime_fault(container, said):
        return fault
    if "command" in container or not any(AGENT_FOLDER in word for word in container.get("args", ())):
        return None
    output = f" Its last output: {said[-400:]}" if said else ""
    return (
        f"The ENTRYPOINT of the image {container['image']} ended (code {code}) without running the command that "
        f"it was given. Ask your administrator to set `entrypoint: false` for it in DevPod.images.{output}"
    )
