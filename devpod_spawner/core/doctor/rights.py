"""The rights that the hub needs. A test holds this list equal to what the chart grants."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.objects import Obj

RBAC = Check("rbac")

# As kubectl writes them: RESOURCE[.GROUP][/SUBRESOURCE].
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


def judge_rights(denied: Collection[Right], namespace: str) -> list[Finding]:
    findings = []
    for everywhere, where in ((False, f"In the namespace {namespace}"), (True, "Across the cluster")):
        verbs = defaultdict(list)
        for right in NEEDED:
            if right in denied and right.everywhere == everywhere:
                verbs[right.resource].append(right.verb)
        if verbs:
            lacks = "; ".join(f"{', '.join(each)} {resource}" for resource, each in verbs.items())
            findings.append(
                RBAC.problem(
                    "missing_rights",
                    f"{where}, the hub may not: {lacks}.",
                    f"Install this release's companion chart: helm upgrade --install devpod ./chart "
                    f"--namespace {namespace}. Its serviceAccount.name must be the hub's account.",
                    is_fault=not all(resource.endswith(_OPTIONAL_GROUPS) for resource in verbs),
                )
            )
    return findings or [RBAC.ok(f"The hub has all {len(NEEDED)} rights that it needs.")]
