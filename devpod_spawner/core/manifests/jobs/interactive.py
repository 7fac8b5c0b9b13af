"""What an interactive job has beyond a batch job: its tie to a dev pod, and the network between the two."""

from devpod_spawner.core import names
from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.jobs.interactive import Holder, Interactive
from devpod_spawner.core.manifests.jobs.template import JobTemplate
from devpod_spawner.core.manifests.parts import network_policy, owner_reference, set_env
from devpod_spawner.core.objects import Obj, labels_of, name_of


def interactive_template(template: JobTemplate, interactive: Interactive) -> JobTemplate:
    """The template with no output folder, and with what its wrapper and the hub need to know of its dev pod."""
    template = template.model_copy(update={"outputs": None, "interactive": interactive}, deep=True)
    metadata, spec, holder = template.pod["metadata"], template.pod["spec"], interactive.holder
    metadata["labels"][names.INTERACTIVE] = interactive.purpose
    variables = {
        "DEVPOD_INTERACTIVE": interactive.purpose,
        "DEVPOD_POD": interactive.pod,
        "DEVPOD_ATTACHED_SECRET": interactive.secret,
    }
    if holder:
        metadata["labels"][names.ATTACHED_TO] = holder.uid
        spec["terminationGracePeriodSeconds"] = max(1, holder.grace_seconds)
        variables["DEVPOD_ATTACHED_IP"] = holder.address
        variables["DEVPOD_HOLDER_PORT"] = str(holder.port or "")
    set_env(spec["containers"][0], {name: value for name, value in variables.items() if value})
    if interactive.public_key:
        sidecar = next(each for each in spec["initContainers"] if each["name"] == SIDECAR)
        set_env(sidecar, {"DEVPOD_ATTACHED_KEY": interactive.public_key})
    return template


def owned_by(holder: Holder | None) -> Obj:
    """The Job's metadata by which Kubernetes removes it with its dev pod."""
    if holder is None:
        return {}
    return owner_reference("Pod", {"metadata": {"name": holder.kubernetes_name, "uid": holder.uid}})


def link_policies(holder: Holder, job: Obj) -> list[Obj]:
    """The NetworkPolicies that let a job and its dev pod reach each other. The Job owns them."""
    launch = {names.LAUNCH: name_of(job)}
    pod = {names.KIND: "pod", names.POD: holder.label}
    metadata = {"labels": labels_of(job), **owner_reference("Job", job)}
    return [
        network_policy(metadata | {"name": name_of(job)}, launch, pod),
        network_policy(metadata | {"name": f"{name_of(job)}-pod"}, pod, launch),
    ]
