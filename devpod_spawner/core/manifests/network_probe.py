"""The two pods that try NetworkPolicies on each other, and the policies that they are tried under.

They have a dev pod's labels and kind of name, and like it no owner: some network plugins go by those too.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core import names
from devpod_spawner.core.manifests.doctor import KIND, LIFE_SECONDS, probe_spec
from devpod_spawner.core.manifests.parts import (
    helper_pod,
    hide_unrequested_gpus,
    network_policy,
    owner_reference,
    tolerate,
)
from devpod_spawner.core.objects import Obj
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
