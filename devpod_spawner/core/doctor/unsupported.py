"""What a cluster may have that the hub does not work with: GPUs only through DRA, and a second queue."""

from collections.abc import Iterator, Sequence

from devpod_spawner.core import names
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, judgement, some
from devpod_spawner.core.doctor.pod_security import Trial
from devpod_spawner.core.hardware.gpu_labels import accelerators_of
from devpod_spawner.core.manifests.doctor import confined_spec
from devpod_spawner.core.manifests.parts import manifest
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.settings.devpod import Settings

UNSUPPORTED = Check("unsupported")

_KUEUE = "kueue.x-k8s.io/"
_MANUAL = "See docs/platforms.md#what-is-not-supported."


def judge_dra(slices: Sequence[Obj], nodes: Sequence[Node]) -> list[Finding]:
    """Look among the ResourceSlices for GPUs that only DRA offers. Their drivers are named like gpu.nvidia.com."""
    counted = {node.name for node in nodes if accelerators_of(node)}
    drivers = {
        spec.get("nodeName") or spec["pool"]["name"]: spec["driver"]
        for spec in (each["spec"] for each in slices)
        if spec["driver"].startswith("gpu.") and spec.get("devices") and spec.get("nodeName") not in counted
    }
    if not drivers:
        return []
    return [
        UNSUPPORTED.problem(
            "dra_only",
            f"The GPUs of {some(sorted(drivers))} are offered only through Dynamic Resource Allocation "
            f"({some(drivers.values())}), which is not supported. The hub can neither count nor hand out those.",
            f"On the nodes that are for this hub, run the vendor's device plugin in that driver's place. {_MANUAL}",
            is_fault=not counted,
        )
    ]


def gate_trials(settings: Settings, base: Obj) -> tuple[Obj, Obj]:
    """A pod and a Job for dry runs. They have the labels of users' work, which a queue's webhook goes by."""
    spec, name = confined_spec(settings.ssh.image, ["true"]), {"generateName": "devpod-doctor-trial-"}
    job = manifest(
        "Job", name | {"labels": {**names.MANAGED_BY, names.KIND: "job"}}, {"template": {"spec": spec}}
    )
    return Trial("", spec).manifest(base), job


@judgement
def judge_gates(pod: Obj | None, job: Obj | None, namespace: str) -> Iterator[Finding]:
    """Look for another queue in what admission made of the trials. Each is None where it was refused."""
    gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or []] if pod else []
    of_kueue = [gate for gate in gates if gate.startswith(_KUEUE)]
    held = [f"gates dev pods ({some(of_kueue)})"] if of_kueue else []
    held += ["suspends jobs"] if job and job["spec"].get("suspend") else []
    if held:
        yield UNSUPPORTED.fault(
            "kueue",
            f"Kueue{'' if of_kueue else ', or a queue like it,'} {' and '.join(held)} in the namespace "
            f"{namespace}, which is not supported. Work that it holds keeps the GPUs that the hub has promised "
            "it, so forecasts and bookings fail.",
            f"Leave {namespace} out of Kueue's managedJobsNamespaceSelector, delete its LocalQueue named default, "
            f"and give users' pods no {_KUEUE}queue-name label. {_MANUAL}",
        )
    if others := [gate for gate in gates if gate not in of_kueue]:
        yield UNSUPPORTED.warning(
            "scheduling_gate",
            f"A webhook gives dev pods the scheduling gate {some(others)}. They wait until it is lifted, and keep "
            "their GPUs meanwhile.",
            f"Unless its controller lifts it within seconds, leave {namespace} out of that webhook.",
        )
