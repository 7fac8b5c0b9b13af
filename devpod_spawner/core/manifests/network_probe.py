"""The two pods that try NetworkPolicies on each other, and the policies that they are tried under.

They have a dev pod's labels and kind of name, and like it no owner: some network plugins go by those too.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.manifests.doctor import KIND, LIFE_SECONDS, probe_spec
from devpod_spawner.core.manifests.workload import hide_unrequested_gpus, tolerate
from devpod_spawner.core.objects import Obj, name_of
from devpod_spawner.core.pods.containers import NO_MESH_ANNOTATIONS, NO_MESH_LABELS
from devpod_spawner.core.settings.devpod import Settings

# The policies open the first, close the second at the listener, and close the third at the caller.
PORTS = OPEN_PORT, INGRESS_PORT, EGRESS_PORT = (2231, 2232, 2233)
ROLE, PAIR = "devpod-spawner.io/probe", "devpod-spawner.io/probe-pair"


@dataclass(frozen=True)
class PodShape:
    """What the operator's settings give every dev pod, whoever it is for."""

    name_template: str = "jupyter-{user_server}"
    labels: Mapping[str, str] = field(default_factory=dict)
    spec: Obj = field(default_factory=dict)


@dataclass(frozen=True)
class ProbePair:
    """Builds the objects of one try. `token` tells them from another's."""

    token: str
    settings: Settings
    shape: PodShape
    tolerations: Sequence[Obj] = ()

    def listener(self) -> Obj:
        return self._pod("listener", ["listen"])

    def caller(self, listener: Obj, *, apart: bool) -> Obj:
        """On the listener's node, or else `apart` from it, where there is room."""
        pod = self._pod("caller", ["knock", listener["status"]["podIP"]])
        term = {"labelSelector": self._selector("listener"), "topologyKey": "kubernetes.io/hostname"}
        wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
        pod["spec"].setdefault("affinity", {})["podAntiAffinity" if apart else "podAffinity"] = wish
        return pod

    def policies(self, listener: Obj) -> list[Obj]:
        """Each pod is also allowed the port that is closed at the other.

        That changes nothing, except under a plugin that mixes up the rules of a node's pods.
        """

        def policy(role: str, ingress: list[int], egress: list[int]) -> Obj:
            peers = [{"podSelector": {"matchLabels": {PAIR: self.token}}}]
            spec = {
                "podSelector": self._selector(role),
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [{"from": peers, "ports": [{"port": port} for port in ingress]}],
                "egress": [{"to": peers, "ports": [{"port": port} for port in egress]}],
            }
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(listener)}
            metadata = {
                "name": f"devpod-probe-{self.token}-{role}",
                "labels": {**names.MANAGED_BY, PAIR: self.token},
                "ownerReferences": [owner | {"uid": listener["metadata"]["uid"]}],
            }
            kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
            return kind | {"metadata": metadata, "spec": spec}

        return [
            policy("listener", ingress=[OPEN_PORT, EGRESS_PORT], egress=[EGRESS_PORT]),
            policy("caller", ingress=[INGRESS_PORT], egress=[OPEN_PORT, INGRESS_PORT]),
        ]

    def _selector(self, role: str) -> Obj:
        return {"matchLabels": {PAIR: self.token, ROLE: role}}

    def _pod(self, role: str, words: list[str]) -> Obj:
        command = ["devpod-agent", "doctor", *words, *map(str, PORTS)]
        spec = probe_spec(self.settings, self.shape.spec, command) | {"activeDeadlineSeconds": LIFE_SECONDS}
        tolerate(spec, self.tolerations)
        hide_unrequested_gpus(spec)
        # With no hyphen, as a plain user name has none: EKS's plugin keys rules by all before the last one.
        prefix = re.sub(r"\{.*", "", self.shape.name_template)
        labels = {**self.shape.labels, **NO_MESH_LABELS, names.KIND: KIND, PAIR: self.token, ROLE: role}
        metadata = {
            "name": f"{prefix}probe{self.token}{role}",
            "labels": labels,
            "annotations": NO_MESH_ANNOTATIONS | names.DO_NOT_EVICT,
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
