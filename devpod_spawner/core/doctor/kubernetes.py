"""Whether Kubernetes answers, is new enough, and grants the hub the rights that it needs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, judgement, some
from devpod_spawner.core.objects import Obj, name_of

KUBERNETES, RBAC = Check("kubernetes"), Check("rbac")

# Native sidecars, which sshd is one of, are on by default from here.
OLDEST = (1, 29)
_OLDEST = ".".join(map(str, OLDEST))

# As kubectl writes them: RESOURCE[.GROUP][/SUBRESOURCE]. A test holds these equal to what the chart grants.
_IN_THE_NAMESPACE = {
    "pods": "get list watch create patch delete",
    "pods/log": "get",
    "persistentvolumeclaims": "get list watch create patch delete",
    "secrets": "get create patch",
    "services": "get list watch create delete",
    "events": "list watch",
    "limitranges": "list watch",
    "resourcequotas": "list watch",
    "volumesnapshots.snapshot.storage.k8s.io": "get list watch create delete",
    "jobs.batch": "get list watch create delete",
    "networkpolicies.networking.k8s.io": "get create",
}
_EVERYWHERE = {
    "nodes": "list watch",
    "pods": "list watch",
    "persistentvolumes": "list watch",
    "storageclasses.storage.k8s.io": "list watch",
    "volumesnapshotclasses.snapshot.storage.k8s.io": "list watch",
    "resourceslices.resource.k8s.io": "list",
}
# Without these, snapshots are copies, and the doctor does not see DRA.
_OPTIONAL_GROUPS = (".snapshot.storage.k8s.io", ".resource.k8s.io")


def out_of_reach(cause: str) -> Finding:
    return KUBERNETES.fault(
        "kubernetes_unreachable",
        f"The hub cannot use the Kubernetes API ({cause}), so nothing in the cluster was checked.",
        "Check that the API server is up, that the hub's token is valid, and that hub.networkPolicy.egress "
        "lets the hub reach ports 443 and 6443.",
    )


@judgement
def judge_kubernetes(
    version: str, nodes: Sequence[Obj], gpu_nodes: Collection[str], watch_trouble: str | None
) -> Iterator[Finding]:
    if _is_too_old(version):
        yield KUBERNETES.fault(
            "old_kubernetes",
            f"Kubernetes is {version}. Before {_OLDEST} it has no native sidecars, so no pod can start.",
            f"Upgrade the cluster to {_OLDEST} or later.",
        )
    kubelets = {name_of(n): n.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "") for n in nodes}
    if old := [name for name, kubelet in kubelets.items() if _is_too_old(kubelet)]:
        yield KUBERNETES.problem(
            "old_kubelet",
            f"No dev pod or job can start on {some(f'{name} ({kubelets[name]})' for name in old)}: "
            f"before {_OLDEST} the kubelet has no native sidecars.",
            f"Upgrade those nodes to {_OLDEST} or later. Until then: kubectl cordon {old[0]}",
            is_fault=any(name in gpu_nodes for name in old),
        )
    if watch_trouble:
        yield KUBERNETES.fault(
            "watch_broken",
            f"The hub cannot follow the cluster ({watch_trouble}), so it starts and stops nothing.",
            "Grant any right that the rbac check names. Otherwise see the hub's log. "
            "The hub recovers by itself.",
        )
    yield KUBERNETES.ok(f"Kubernetes {version} answers, and the hub follows it.")


def _is_too_old(version: str) -> bool:
    numbers = re.match(r"v?(\d+)\.(\d+)", version)
    return numbers is not None and (int(numbers[1]), int(numbers[2])) < OLDEST


@dataclass(frozen=True)
class Right:
    """One verb on one resource, in the hub's namespace or everywhere."""

    verb: str
    resource: str
    everywhere: bool

    def review(self, namespace: str) -> Obj:
        """The request that asks the API server whether the hub has it. Every account may ask about itself."""
        name, _, subresource = self.resource.partition("/")
        resource, _, group = name.partition(".")
        asked = {"verb": self.verb, "group": group, "resource": resource, "subresource": subresource}
        return {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked | {"namespace": "" if self.everywhere else namespace}},
        }


NEEDED = [
    Right(verb, resource, everywhere)
    for everywhere, table in ((False, _IN_THE_NAMESPACE), (True, _EVERYWHERE))
    for resource, verbs in table.items()
    for verb in verbs.split()
]
TAKE_SNAPSHOTS = Right("create", "volumesnapshots.snapshot.storage.k8s.io", everywhere=False)


@judgement
def judge_rights(denied: Collection[Right], namespace: str) -> Iterator[Finding]:
    for everywhere, where in ((False, f"In the namespace {namespace}"), (True, "Across the cluster")):
        verbs = defaultdict(list)
        for right in NEEDED:
            if right in denied and right.everywhere == everywhere:
                verbs[right.resource].append(right.verb)
        if verbs:
            lacks = "; ".join(f"{', '.join(each)} {resource}" for resource, each in verbs.items())
            yield RBAC.problem(
                "missing_rights",
                f"{where}, the hub may not: {lacks}.",
                f"Install this release's companion chart: helm upgrade --install devpod ./chart "
                f"--namespace {namespace}. Its serviceAccount.name must be the hub's account.",
                is_fault=not all(resource.endswith(_OPTIONAL_GROUPS) for resource in verbs),
            )
    yield RBAC.ok(f"The hub has all {len(NEEDED)} rights that it needs.")
