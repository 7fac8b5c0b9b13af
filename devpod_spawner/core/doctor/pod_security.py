"""Whether the cluster admits the pods that the operator's settings make, as dry runs show."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from devpod_spawner.core import names
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, some
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.images.user_groups import accepts_images_groups, lax_nodes, needs_strict_groups
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.doctor import confined_spec
from devpod_spawner.core.manifests.privileges import grant
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Node, Obj, annotations_of, labels_of
from devpod_spawner.core.pods.limit_ranges import Bounds
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.accounts import needs_baseline
from devpod_spawner.core.users.people import Person

POD_SECURITY = Check("pod_security")

_LEVELS = ("restricted", "baseline", "privileged")
_VIOLATION = re.compile(r'violates PodSecurity "(\w+)[^"]*": (.*)')
_BASELINE_CAPABILITIES = frozenset(
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID "  # noqa: SIM905
    "SYS_CHROOT".split()
)
_NOBODY = Person("doctor", "doctor")
_OPERATORS = "what asks for that from KubeSpawner's settings (in z2jh, see cloudMetadata.blockWithIptables)"


@dataclass(frozen=True)
class Trial:
    """A pod for a dry run, which shows whether the cluster admits its like."""

    what: str
    spec: Obj
    setting: str | None = None
    """The one that asks for more than a plain pod has."""

    def manifest(self, base: Obj) -> Obj:
        """The pod, with the labels and annotations of users' pods, which a policy engine may go by."""
        metadata = {
            "generateName": "devpod-doctor-trial-",
            "labels": {**names.MANAGED_BY, **labels_of(base), names.KIND: "pod"},
            "annotations": annotations_of(base),
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec}


def dev_pod_trials(
    settings: Settings, catalog: Mapping[str, GpuType], base: Obj, bounds: Bounds
) -> list[Trial]:
    """A dev pod with no GPU, then one of each type. Raises what a start would, if the settings make no pod."""
    choices = {"A dev pod": None} | {
        f"A dev pod with {gpu.name}": GpuChoice(gpu, 1) for gpu in catalog.values() if gpu.per_gpu["memory"]
    }
    image = base["spec"]["containers"][0]["image"]
    workloads = {
        what: Workload(settings, _NOBODY, choice, image, [], bounds=bounds)
        for what, choice in choices.items()
    }
    return [
        Trial(what, dev_pod_manifest(base, each, server="", ticket_key="", expires_at=None)["spec"])
        for what, each in workloads.items()
    ]


def judge_bounds(catalog: Mapping[str, GpuType], bounds: Bounds) -> list[Finding]:
    cut = [
        f"{gpu.name}:{count}"
        for gpu in catalog.values()
        for count in gpu.counts_on_offer
        if any(bounds.capped(resource, amount) < amount for resource, amount in gpu.requests(count).items())
    ]
    message = f"A LimitRange gives these less CPU or memory than their GPUs' share: {some(cut)}."
    fix = "Raise its max, or lower cpu_per_gpu and memory_per_gpu in DevPod.gpu_types."
    return [POD_SECURITY.warning("shares_cut", message, fix)] if cut else []


def feature_trials(settings: Settings) -> Iterator[Trial]:
    """A trial for each feature, on a pod that is otherwise harmless, so that a refusal is about that alone."""
    for setting in needs_baseline(settings):
        spec = _harmless(settings)
        spec["containers"][0]["securityContext"] |= {"runAsUser": 0, "runAsNonRoot": False}
        yield Trial("A pod with root or sudo", spec, setting)
    if (profiling := settings.profiling).groups:
        spec = _harmless(settings)
        grant(spec, profiling.capabilities, settings)
        if profiling.unconfined:
            spec["containers"][0]["securityContext"]["seccompProfile"] = {"type": "Unconfined"}
        yield Trial("A profiling pod", spec, "DevPod.profiling.groups")
    for name, gpu in (settings.gpu_types or {}).items():
        if gpu.fabric and gpu.fabric.ipc_lock:
            spec = _harmless(settings)
            grant(spec, ["IPC_LOCK"], settings)
            yield Trial(f"Multi-node work on {name}", spec, f"DevPod.gpu_types.{name}.fabric.ipc_lock")


def gauge(settings: Settings) -> Trial:
    """A trial just beyond `baseline`, so that its refusal names the level in force."""
    spec = _harmless(settings)
    spec["containers"][0]["securityContext"]["capabilities"]["add"] = ["IPC_LOCK"]
    return Trial("", spec)


def _harmless(settings: Settings) -> Obj:
    return confined_spec(settings.ssh.image, ["true"]) | {"volumes": [{"name": "devpod", "emptyDir": {}}]}


def unusable_settings(why: Refusal) -> Finding:
    if why.reason in ("not_for_you", "no_account"):
        fix = "Run this as an admin who may start a pod."
        return POD_SECURITY.skipped("not_for_you", f"Not checked. {why.message}", fix)
    return POD_SECURITY.fault(
        "no_pod_from_settings",
        f"No pod can be made from the hub's settings. {why.message}",
        "Correct KubeSpawner's settings and hooks. The hub's log has the cause.",
    )


def judge_admission(
    outcomes: Sequence[tuple[Trial, str | None]], of_the_gauge: str | None, namespace: str
) -> list[Finding]:
    """Judge the trials, each with what the API server said in refusing it, or with None."""
    label = f"kubectl label --overwrite namespace {namespace} pod-security.kubernetes.io/enforce"
    # One level has to do for all, or following one fix would undo another.
    needed = max((level_of(trial.spec) for trial, _ in outcomes), key=_LEVELS.index, default="restricted")
    findings, causes = [], set()
    for trial, refusal in outcomes:
        if refusal is None:
            continue
        # Its first words name the pod, which differs in each trial.
        said = re.sub(r'^\w+ "[^"]*" is \w+: ', "", " ".join(refusal.split()))[:600].rstrip(".") + "."
        if not trial.setting and said in causes:
            continue
        causes.add(said)
        findings.append(POD_SECURITY.fault(*_explain(trial, said, f"{label}={needed}", namespace)))
    if findings:
        return findings
    if of_the_gauge is None and needed != "privileged":
        return [
            POD_SECURITY.warning(
                "not_enforced",
                f"The namespace {namespace} admits privileged pods, and your settings need only {needed}.",
                f"If nothing else in it needs more, run: {label}={needed}",
            )
        ]
    level = _VIOLATION.search(of_the_gauge) if of_the_gauge else None
    features = some(trial.setting for trial, _ in outcomes if trial.setting)
    admitted = f"Dev pods are admitted{f' under {level[1]}' if level else ''}"
    return [POD_SECURITY.ok(f"{admitted}, also with {features}." if features else f"{admitted}.")]


def _explain(trial: Trial, said: str, relabel: str, namespace: str) -> tuple[str, str, str]:
    """The reason, the message and the fix for a trial that the API server refused."""
    refused = f"{trial.what} is refused: {said}"
    if violation := _VIOLATION.search(said):
        why = "." if trial.setting else f": {violation[2]}"
        message = f"{trial.what} needs Pod Security {level_of(trial.spec)}, and is refused under {violation[1]}{why}"
        return "level_too_strict", message, f"Remove {trial.setting or _OPERATORS}, or run: {relabel}"
    if "RuntimeClass" in said:
        fix = (
            "Set runtime_class in DevPod.gpu_defaults or the type to one of: kubectl get runtimeclass. "
            "Remove it where the GPU Operator runs as an NRI plugin, which deletes its classes."
        )
        return "no_runtime_class", refused, fix
    if "security context constraint" in said:
        fix = (
            f"Remove {trial.setting}, or let the namespace's accounts use a constraint that allows it."
            if trial.setting
            else "Install this release's companion chart, or run: oc adm policy add-scc-to-group nonroot-v2 "
            f"system:serviceaccounts:{namespace}"
        )
        return "no_security_constraint", f"{trial.what} is refused by OpenShift: {said}", fix
    ours = trial.setting or "the settings of KubeSpawner"
    fix = f"Change or repair the policy, LimitRange or webhook that this names, or change {ours} to suit it."
    return "pod_refused", refused, fix


def level_of(spec: Obj) -> str:
    """The strictest Pod Security level that admits it, going by the fields that hubs set."""
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    contexts = [spec.get("securityContext", {}) | each.get("securityContext", {}) for each in containers]
    added = {name for each in contexts for name in each.get("capabilities", {}).get("add") or []}
    volumes = {kind for volume in spec.get("volumes", []) for kind in volume}
    if (
        added - _BASELINE_CAPABILITIES
        or "hostPath" in volumes
        or any(spec.get(field) for field in ("hostNetwork", "hostPID", "hostIPC"))
        or any(port.get("hostPort") for each in containers for port in each.get("ports") or [])
        or any(each.get("privileged") or _seccomp(each) == "Unconfined" for each in contexts)
    ):
        return "privileged"
    is_confined = all(
        each.get("runAsNonRoot")
        and each.get("allowPrivilegeEscalation") is False
        and "ALL" in (each.get("capabilities", {}).get("drop") or [])
        and _seccomp(each)
        for each in contexts
    )
    is_plain = not (added - {"NET_BIND_SERVICE"} or volumes & {"nfs", "cephfs", "iscsi", "rbd", "gitRepo"})
    return "restricted" if is_confined and is_plain else "baseline"


def _seccomp(context: Obj) -> str | None:
    kind: str | None = context.get("seccompProfile", {}).get("type")
    return kind


def judge_accounts(settings: Settings, nodes: Iterable[Node]) -> list[Finding]:
    if not (needs_strict_groups(settings) and (lax := lax_nodes(nodes))):
        return []
    effect = "can put them in any group of your file server"
    if not accepts_images_groups(settings):
        effect = "is refused, since it could put them in any group of your file server"
    return [
        POD_SECURITY.warning(
            "images_choose_groups",
            f"Users have ids of their own, but an image that one brings {effect}: supplementalGroupsPolicy is not "
            f"supported on {some(lax)}.",
            "Upgrade to Kubernetes 1.33 with containerd 2.0 or CRI-O 1.31. Or have the file server look groups up "
            "itself, and set DevPod.accounts.accept_groups_from_images.",
        )
    ]
