"""Whether Kubernetes answers, and is new enough."""

import re
from collections.abc import Collection, Sequence

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, some
from devpod_spawner.core.objects import Obj, name_of

KUBERNETES = Check("kubernetes")

# Native sidecars, which sshd is one of, are on by default from here.
OLDEST = (1, 29)
_OLDEST = ".".join(map(str, OLDEST))


def out_of_reach(cause: str) -> Finding:
    return KUBERNETES.fault(
        "kubernetes_unreachable",
        f"The hub cannot use the Kubernetes API ({cause}), so nothing in the cluster was checked.",
        "Check that the API server is up, that the hub's token is valid, and that hub.networkPolicy.egress "
        "lets the hub reach ports 443 and 6443.",
    )


def judge_kubernetes(
    version: str, nodes: Sequence[Obj], gpu_nodes: Collection[str], watch_trouble: str | None
) -> list[Finding]:
    findings = []
    if _is_too_old(version):
        findings.append(
            KUBERNETES.fault(
                "old_kubernetes",
                f"Kubernetes is {version}. Before {_OLDEST} it has no native sidecars, so no pod can start.",
                f"Upgrade the cluster to {_OLDEST} or later.",
            )
        )
    kubelets = {name_of(n): n.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "") for n in nodes}
    if old := [name for name, kubelet in kubelets.items() if _is_too_old(kubelet)]:
        findings.append(
            KUBERNETES.problem(
                "old_kubelet",
                f"No dev pod or job can start on {some(f'{name} ({kubelets[name]})' for name in old)}: "
                f"before {_OLDEST} the kubelet has no native sidecars.",
                f"Upgrade those nodes to {_OLDEST} or later. Until then: kubectl cordon {old[0]}",
                is_fault=any(name in gpu_nodes for name in old),
            )
        )
    if watch_trouble:
        findings.append(
            KUBERNETES.fault(
                "watch_broken",
                f"The hub cannot follow the cluster ({watch_trouble}), so it starts and stops nothing.",
                "Grant any right that the rbac check names. Otherwise see the hub's log. "
                "The hub recovers by itself.",
            )
        )
    return findings or [KUBERNETES.ok(f"Kubernetes {version} answers, and the hub follows it.")]


def _is_too_old(version: str) -> bool:
    numbers = re.match(r"v?(\d+)\.(\d+)", version)
    return numbers is not None and (int(numbers[1]), int(numbers[2])) < OLDEST
