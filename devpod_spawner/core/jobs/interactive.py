"""Interactive jobs: GPU kernels and shells, which go with a dev pod and are held to a dev pod's rules."""

import json
from collections.abc import Iterable, Mapping
from datetime import timedelta

from pydantic import BaseModel, Field

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.api.requests.interactive import StartInteractive
from devpod_spawner.core.api.results import Purpose
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.images.references import Reference
from devpod_spawner.core.objects import Obj, claims_of, labels_of, name_of
from devpod_spawner.core.queue.allocations import grace_of
from devpod_spawner.core.queue.quotas import Cap
from devpod_spawner.core.settings.devpod import AGENT_FOLDER
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.settings.kernels import KernelSettings
from devpod_spawner.core.storage.affinity import is_shareable
from devpod_spawner.core.storage.choice import SCRATCH, workspace_of_pod
from devpod_spawner.core.users.notices import plain

ABANDONED_AFTER = timedelta(minutes=2)
"""A waiting one that nobody has asked about for this long is cancelled."""
_SHELL = [f"{AGENT_FOLDER}/libexec/agent", "shell"]
_MOST_NAME_CHARACTERS = 200


class Holder(BaseModel):
    """The running dev pod that an interactive job is attached to."""

    uid: str
    kubernetes_name: str
    label: str
    address: str
    image: str
    grace_seconds: int
    port: int | None = None


class Interactive(BaseModel):
    """What makes a job interactive. It is stored with the job, so later releases must read it."""

    purpose: Purpose
    pod: str
    """The dev pod whose image and disks it has, as its user names it."""
    holder: Holder | None = None
    """None for a shell that was started while that pod did not run."""
    secret: str | None = Field(None, exclude=True, repr=False)
    public_key: str | None = Field(None, exclude=True)


def interactive_of(request: StartInteractive, name: str, pod: Obj | None) -> Interactive:
    """Attach a request to the dev pod of this name. `pod` is None if that does not run."""
    holder = _holder(request, name, pod) if pod else None
    return Interactive(
        purpose=request.purpose, pod=name, holder=holder, secret=request.secret, public_key=request.public_key
    )


def _holder(request: StartInteractive, name: str, pod: Obj) -> Holder:
    if names.POD not in labels_of(pod):
        raise Refusal("conflict", f"The pod {name} is from before this plugin. Stop it and start it again.")
    if workspace_of_pod(pod) == SCRATCH:
        raise Refusal(
            "disk_not_shared",
            f"The pod {name} has a scratch workspace, which a GPU {request.purpose} cannot see. "
            "Use a pod with a lasting workspace, or one with GPUs of its own.",
        )
    if not (address := pod.get("status", {}).get("podIP")):
        raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
    main = main_container(pod)
    return Holder(
        uid=pod["metadata"]["uid"],
        kubernetes_name=name_of(pod),
        label=labels_of(pod)[names.POD],
        address=address,
        # A webhook may have rewritten the container's own.
        image=next((e["value"] for e in main.get("env", []) if e["name"] == "JUPYTER_IMAGE"), main["image"]),
        grace_seconds=int(grace_of(pod["spec"]).total_seconds()),
        port=request.holder_port,
    )


def job_request(request: StartInteractive, pod: str) -> SubmitJob:
    """The job that runs it. It never runs twice: a second run would have lost all that was in memory."""
    return SubmitJob(
        command=request.command or _SHELL,
        name=plain(request.name[-_MOST_NAME_CHARACTERS:]) if request.name else None,
        pod=pod,
        requeue=False,
        python_env=request.python_env,
        **request.model_dump(include={"gpu", "workdir", "env", "duration", "priority", "idempotency_key"}),
    )


def check_can_attach(
    purpose: Purpose, gpu: GpuChoice | None, pod: Obj | None, claims: Mapping[str, Obj]
) -> None:
    """Refuse what has no GPU, or could start only once its dev pod has stopped."""
    if gpu is None:
        raise Refusal("bad_request", f"A GPU {purpose} needs a GPU. For none, use the dev pod itself.", "gpu")
    if pod is None or any(node.name == pod["spec"].get("nodeName") for node in gpu.type.nodes):
        return
    if tied := sorted(
        name for name in claims_of(pod["spec"]) if name in claims and not is_shareable(claims[name])
    ):
        raise Refusal(
            "disk_not_shared",
            f"The disk {tied[0]} is ReadWriteOnce, and your dev pod has it on a node with no {gpu.type.title}. "
            "Give the pod itself GPUs (devpodctl resize), or ask your administrator for ReadWriteMany disks.",
            "gpu",
        )


def image_to_run(interactive: Interactive, settled: str, entry: ImageSettings | None) -> str:
    """The dev pod's own image, also where the operator's list has since moved on to a later tag."""
    holder = interactive.holder
    if holder is None or holder.image == settled or (entry and holder.image in entry.builds):
        return settled
    has_one_plain_build = not (entry and (entry.root or entry.per_architecture))
    if has_one_plain_build and Reference.parse(holder.image).could_be(Reference.parse(settled)):
        return holder.image
    raise Refusal(
        "image_changed",
        f"The pod {interactive.pod} runs {holder.image}, which is no longer on offer to it. "
        "Stop the pod and start it again.",
    )


def kernel_variables(
    settings: KernelSettings, most_by_type: Iterable[tuple[GpuType, int]], caps: Iterable[Cap]
) -> dict[str, str]:
    """The variable that tells a dev pod its GPU kernels: each size of these types that the quotas could allow."""
    caps = list(caps)
    kernels = [
        {
            "name": f"devpod-{gpu.name}-{count}",
            "gpu": f"{gpu.name}:{count}",
            "title": str(GpuChoice(gpu, count)),
        }
        for gpu, most in most_by_type
        for count in sorted(set(gpu.counts_on_offer).intersection(settings.counts or gpu.counts))
        if count <= most and all(cap.share_of("kernel", gpu.name, count) <= cap.allowed for cap in caps)
    ]
    if not (settings.enabled and kernels):
        return {}
    release_after = settings.release_after and settings.release_after.total_seconds()
    return {"DEVPOD_KERNELS": json.dumps({"release_after": release_after, "kernels": kernels})}
