"""The probe pods of `devpodctl doctor --deep`, and the small confined pod of its dry runs."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.hardware.architectures import hold_to
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.manifests.parts import (
    RUN_ONCE,
    confinement,
    helper_pod,
    hide_unrequested_gpus,
    manifest,
    network_policy,
    owner_reference,
    tolerate,
)
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings

KIND = "probe"
ANCHOR = "devpod-doctor"
CONTAINER = "probe"
LIFE_SECONDS = 240

_FROM_THE_OPERATOR = ("affinity", "imagePullSecrets", "nodeSelector", "schedulerName", "tolerations")
# The policies open the first, close the second at the listener, and close the third at the caller.
PORTS = OPEN_PORT, INGRESS_PORT, EGRESS_PORT = (2231, 2232, 2233)
ROLE, PAIR = "devpod-spawner.io/probe", "devpod-spawner.io/probe-pair"


def anchor_manifest(settings: Settings) -> Obj:
    """A Job that runs no pod and owns the GPU probes. They go with it at its deadline, even if the hub is down."""
    spec = {
        "parallelism": 0,
        "activeDeadlineSeconds": LIFE_SECONDS,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": probe_spec(settings, {}, ["true"])},
    }
    metadata = {"name": ANCHOR, "labels": {**names.MANAGED_BY, names.KIND: KIND}}
    return manifest("Job", metadata, spec)


def gpu_probe_manifest(anchor: Obj, settings: Settings, base_spec: Obj, gpu: GpuType) -> Obj:
    spec = probe_spec(settings, base_spec, ["devpod-agent", "doctor", "gpus"])
    for amounts in spec["containers"][0]["resources"].values():
        amounts[gpu.resource] = "1"
    _take_users_ids(spec, base_spec)
    tolerate(spec, gpu.tolerations)
    spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **gpu.settings.node_selector}
    if gpu.runtime_class:
        spec["runtimeClassName"] = gpu.runtime_class
    hide_unrequested_gpus(spec)
    # With its kind, its GPU counts as taken before the scheduler has bound it.
    return helper_pod(KIND, {"name": _pod_name(anchor, gpu.name), **owner_reference("Job", anchor)}, spec)


def _take_users_ids(spec: Obj, base_spec: Obj) -> None:
    """Run the probe under users' ids, which decide who may open a GPU's device files."""
    main: Obj = next(iter(base_spec.get("containers", ())), {})
    users = base_spec.get("securityContext", {}) | main.get("securityContext", {})
    spec["securityContext"] |= {key: users[key] for key in ("fsGroup", "supplementalGroups") if key in users}
    probe = spec["containers"][0]["securityContext"]
    probe |= {key: users[key] for key in ("runAsUser", "runAsGroup") if key in users}
    probe["runAsNonRoot"] = probe["runAsUser"] != 0


def pod_names(anchor: Obj, gpu_types: Iterable[str]) -> list[str]:
    return [_pod_name(anchor, gpu_type) for gpu_type in gpu_types]


def _pod_name(anchor: Obj, gpu_type: str) -> str:
    return f"{ANCHOR}-{names.digest(anchor['metadata']['uid'])[:6]}-gpu-{names.digest(gpu_type)[:8]}"


def probe_spec(settings: Settings, base_spec: Obj, command: list[str]) -> Obj:
    """A confined pod that may go where the operator lets dev pods go."""
    spec = confined_spec(settings.ssh.image, command) | {
        field: copy.deepcopy(base_spec[field]) for field in _FROM_THE_OPERATOR if base_spec.get(field)
    }
    hold_to(spec, settings.ssh.architectures)
    return spec


def confined_spec(image: str, command: list[str]) -> Obj:
    """A small pod that meets Pod Security `restricted`."""
    container = {
        "name": CONTAINER,
        "image": image,
        "command": command,
        # A ResourceQuota on limits refuses a pod that has none.
        "resources": {
            "requests": {"cpu": "10m", "memory": "48Mi"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        },
        "securityContext": confinement(1000, 100),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "containers": [container],
        "initContainers": [],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        **RUN_ONCE,
        "terminationGracePeriodSeconds": 1,
    }


@dataclass(frozen=True)
class PodShape:
    """What the operator's settings give every dev pod, whoever it is for."""

    name_template: str = "jupyter-{user_server}"
    labels: Mapping[str, str] = field(default_factory=dict)
    spec: Obj = field(default_factory=dict)


@dataclass(frozen=True)
class ProbePair:
    """Builds two pods that try NetworkPolicies on each other. `token` tells them from another's.

    The pods have a dev pod's labels and kind of name, and like it no owner: some network plugins go by those too.
    """

    token: str
    settings: Settings
    shape: PodShape
    tolerations: Sequence[Obj] = ()

    def listener(self) -> Obj:
        return self._pod("listener", ["listen"])

    def caller(self, listener: Obj, *, apart: bool) -> Obj:
        """The pod that knocks: on the listener's node, or else `apart` from it, where there is room."""
        pod = self._pod("caller", ["knock", listener["status"]["podIP"]])
        term = {
            "labelSelector": {"matchLabels": self._labels("listener")},
            "topologyKey": "kubernetes.io/hostname",
        }
        rule = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
        pod["spec"].setdefault("affinity", {})["podAntiAffinity" if apart else "podAffinity"] = rule
        return pod

    def policies(self, listener: Obj) -> list[Obj]:
        """The NetworkPolicies under test. Each pod is also allowed the port that is closed at the other.

        That changes nothing, except under a plugin that mixes up the rules of a node's pods.
        """

        def policy(role: str, **ports: list[int]) -> Obj:
            metadata = {
                "name": f"devpod-probe-{self.token}-{role}",
                "labels": {**names.MANAGED_BY, PAIR: self.token},
                **owner_reference("Pod", listener),
            }
            return network_policy(metadata, self._labels(role), {PAIR: self.token}, **ports)

        return [
            policy("listener", ingress=[OPEN_PORT, EGRESS_PORT], egress=[EGRESS_PORT]),
            policy("caller", ingress=[INGRESS_PORT], egress=[OPEN_PORT, INGRESS_PORT]),
        ]

    def _labels(self, role: str) -> Obj:
        return {PAIR: self.token, ROLE: role}

    def _pod(self, role: str, words: list[str]) -> Obj:
        command = ["devpod-agent", "doctor", *words, *map(str, PORTS)]
        spec = probe_spec(self.settings, self.shape.spec, command) | {"activeDeadlineSeconds": LIFE_SECONDS}
        tolerate(spec, self.tolerations)
        hide_unrequested_gpus(spec)
        # With no hyphen, as a plain user name has none: EKS's plugin keys rules by all before the last one.
        prefix = re.sub(r"\{.*", "", self.shape.name_template)
        labels = {**self.shape.labels, **self._labels(role)}
        return helper_pod(KIND, {"name": f"{prefix}probe{self.token}{role}", "labels": labels}, spec)
