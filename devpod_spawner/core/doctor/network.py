"""Whether NetworkPolicies keep users' pods apart, and whether work may start while that is in doubt."""

from collections.abc import Sequence
from datetime import timedelta

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.doctor import EGRESS_PORT, INGRESS_PORT, OPEN_PORT, PORTS
from devpod_spawner.core.objects import Obj

NETWORK = Check("network_policy")

CHART_POLICY = "devpod-spawner-users"
ACCEPT = "DevPod.accept_unenforced_network_policies"
# A lost packet must not pass for a policy, so this many rounds in a row have to agree.
ROUNDS = 3

Ports = frozenset[int]
ALL_CLOSED: Ports = frozenset()
AS_THE_POLICIES_SAY: Ports = frozenset({OPEN_PORT})

_EXPOSED = "Users' pods can reach one another, your network and the cloud's metadata service."
_OR_ACCEPT = f"To run without that protection, set {ACCEPT} to true."
_LEAKS = ("not_enforced", "no_policies")


def steady(records: Sequence[Obj]) -> Ports | None:
    """The open ports, once the caller's latest rounds agree on them."""
    latest = [frozenset(record["open"]) for record in records if "open" in record][-ROUNDS:]
    return latest[0] if len(latest) == ROUNDS and len(set(latest)) == 1 else None


def judge_enforcement(before: Ports | None, after: Ports | None, between: str) -> Finding:
    """Judge the ports that took connections under the chart's policies alone, and with the probes' own too."""
    # Closed ports alone prove nothing, since a dead network closes them too.
    if before == ALL_CLOSED and after == AS_THE_POLICIES_SAY:
        return NETWORK.ok(f"NetworkPolicies are enforced, into pods and out of them ({between}).")
    leaks = [
        way
        for way, port in (("ingress", INGRESS_PORT), ("egress", EGRESS_PORT))
        if before or port in (after or ())
    ]
    if leaks:
        return NETWORK.fault(
            "not_enforced",
            f"NetworkPolicies are not enforced: a connection that an {' or an '.join(leaks)} rule forbids got "
            f"through ({between}). {_EXPOSED}",
            "Use a network plugin that enforces them (Calico, Cilium, k3s's own, GKE's Dataplane V2, but not EKS's "
            "VPC CNI alone). If you have one, look for a policy that allows everything: kubectl get networkpolicy. "
            f"{_OR_ACCEPT}",
        )
    if before == after == ALL_CLOSED:
        return NETWORK.fault(
            "no_pod_network",
            f"Two probe pods cannot reach each other, even with a policy that allows it ({between}). "
            "Multi-node work would hang, and enforcement cannot be judged.",
            "Check the network plugin's pods, and that firewalls pass pod traffic between the nodes.",
        )
    return NETWORK.warning(
        "inconclusive",
        f"Enforcement cannot be judged: connections came and went with no change of policy ({between}).",
        f"Run this again. If it stays, look for a firewall or a cluster-wide policy on TCP ports "
        f"{PORTS[0]} to {PORTS[-1]}.",
    )


def no_policies(namespace: str, *, accepted: bool) -> Finding:
    return NETWORK.problem(
        "no_policies",
        f"The NetworkPolicy {CHART_POLICY} does not exist. {_EXPOSED}",
        f"helm upgrade --install devpod ./chart --namespace {namespace} --reset-then-reuse-values "
        f"--set networkPolicy.enabled=true{'' if accepted else f'. {_OR_ACCEPT}'}",
        is_fault=not accepted,
    )


def is_verdict(finding: Finding) -> bool:
    """Whether it says how things are, and not only that the check could not tell."""
    return finding.status == "ok" or finding.reason in _LEAKS


def updated(current: Finding | None, new: Finding) -> Finding:
    """The verdict after a new check. One that could not tell does not stop a cluster that had passed."""
    return current if current and current.status == "ok" and not is_verdict(new) else new


def why_held(current: Finding | None) -> Refusal | None:
    """What users are told while no work may start."""
    if current is None:
        return Refusal(
            "checking_network",
            "The hub is checking that the cluster keeps users' pods apart. Work starts once that has passed, "
            "usually within a minute.",
        )
    if current.status == "ok":
        return None
    cause = "does not keep" if is_verdict(current) else "could not be shown to keep"
    return Refusal(
        "network_not_isolated",
        f"No work starts, because the cluster {cause} users' pods apart. Running work goes on, and what waits "
        "starts once an administrator has mended that. `devpodctl doctor` tells them how.",
    )


def next_check_in(current: Finding, latest: Finding) -> timedelta:
    if current.status != "ok":
        return timedelta(seconds=10 if latest.reason == "no_policies" else 60)
    return timedelta(hours=6) if latest.status == "ok" else timedelta(minutes=15)


def news(before: Finding | None, now: Finding) -> str | None:
    """What admins must be told of a new check. A first pass is no news."""
    if now.reason == (before.reason if before else "ok"):
        return None
    told = report(now, accepted=False)
    return (
        f"{told.message} {told.fix} See the upgrade steps in CHANGELOG.md."
        if told.fix
        else f"Work starts again. {told.message}"
    )


def report(current: Finding | None, *, accepted: bool) -> Finding:
    """The hub's own check, for admins."""
    if accepted:
        return NETWORK.warning(
            "not_checked",
            f"{ACCEPT} is set, so the hub does not check that NetworkPolicies keep users' pods from one another "
            "and from the cloud's metadata service.",
            "Run this with --deep, and once that finds them enforced, remove the setting.",
        )
    if current is None:
        return NETWORK.warning(
            "checking",
            "The hub is trying NetworkPolicies for the first time, and starts no work until they pass.",
            "Run this again in a minute.",
        )
    if current.status == "ok":
        return current
    fix = f"{current.fix} {'' if is_verdict(current) else f'{_OR_ACCEPT} '}The hub tries again every minute."
    return NETWORK.fault(current.reason, f"The hub starts no work. {current.message}", fix)
