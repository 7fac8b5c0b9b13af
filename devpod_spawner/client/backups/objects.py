"""Deciding which of a backup's Secrets and claims to make again. Nothing that exists is replaced."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ...core.api.results.backup import Contents
from .kubectl import Obj

# Kubernetes' own notes on a claim's binding. With them, a new claim would count as having lost its volume.
_OF_THE_BINDING = ("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-prov")
_HELMS_NAMESPACE = "meta.helm.sh/release-namespace"
# Each hub makes this Secret for itself, and never changes it.
_HUBS_MARK = "devpod-ticket-key"


@dataclass
class Objects:
    """What a restore does in Kubernetes, beside the databases."""

    secrets: list[Obj] = field(default_factory=list)
    volumes: list[Obj] = field(default_factory=list)
    """Each is first promised to its claim, so that no other can take it meanwhile."""
    claims: list[Obj] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The claims that cannot come back, each with the reason."""
    warnings: list[str] = field(default_factory=list)


def plan_objects(
    backup: Contents,
    namespace: str,
    secrets: Mapping[str, Obj],
    claims: Mapping[str, Obj],
    volumes: Mapping[str, Obj],
    hubs_claims: Collection[str],
) -> Objects:
    """`hubs_claims` hold the databases, so they are made even without their old volumes."""
    plan = Objects(secrets=[_anew(s, "Secret", namespace) for s in backup.secrets if _name(s) not in secrets])
    is_in_place = is_the_same_namespace(backup, secrets)
    plan.warnings = [] if is_in_place else _warnings(backup, secrets)
    for old in backup.claims:
        name, volume_name = _name(old), old["spec"].get("volumeName")
        # Where the namespace has lived on, a missing disk is one that its user has removed.
        if is_in_place and name not in hubs_claims:
            continue
        if name in claims:
            if name not in hubs_claims and volume_name not in (None, claims[name]["spec"].get("volumeName")):
                plan.left_out[name] = f"a claim without its volume {volume_name} has taken its name"
            continue
        claim = _anew(old, "PersistentVolumeClaim", namespace)
        claim["spec"] = {key: value for key, value in old["spec"].items() if not key.startswith("dataSource")}
        volume = volumes.get(volume_name or "")
        if volume and _is_free_for(old, volume, namespace):
            promise = {"kind": claim["kind"], "namespace": namespace, "name": name}
            plan.volumes.append(volume | {"spec": volume["spec"] | {"claimRef": promise}})
        elif name in hubs_claims:
            claim["spec"].pop("volumeName", None)
        elif volume_name:
            plan.left_out[name] = f"its volume {volume_name} is {'taken' if volume else 'gone'}"
            continue
        elif old["spec"].get("dataSource"):
            plan.left_out[name] = "it was still being filled from a snapshot"
            continue
        plan.claims.append(claim)
    return plan


def is_the_same_namespace(backup: Contents, secrets: Mapping[str, Obj]) -> bool:
    """Whether the very Secrets that were backed up are still there. The hub never deletes one."""
    return bool(
        {s["metadata"]["uid"] for s in backup.secrets} & {s["metadata"]["uid"] for s in secrets.values()}
    )


def _warnings(backup: Contents, secrets: Mapping[str, Obj]) -> list[str]:
    """What the operator must know of a namespace that lacks the very Secrets that were backed up."""
    undone = (
        "Whoever was blocked or deleted since the backup, or lost a token, key or right, has it all back."
    )
    if not (present := secrets.get(_HUBS_MARK)):
        return [undone]
    if any(each.get("data") == present.get("data") for each in backup.secrets):  # from an earlier restore
        return []
    return [
        "This namespace has ANOTHER hub than the one that was backed up, whose records are replaced.",
        undone,
    ]


def _is_free_for(claim: Obj, volume: Obj, namespace: str) -> bool:
    """Whether no claim has had the volume since this one, and nothing is about to delete it."""
    holder, phase = volume["spec"].get("claimRef") or {}, volume.get("status", {}).get("phase")
    if volume["metadata"].get("deletionTimestamp"):
        return False
    if holder.get("uid"):
        is_kept = phase == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
        return bool(is_kept and holder["uid"] == claim["metadata"]["uid"])
    namespaces = (namespace, claim["metadata"]["namespace"])
    return not holder or (holder["name"] == _name(claim) and holder["namespace"] in namespaces)


def _anew(obj: Obj, kind: str, namespace: str) -> Obj:
    annotations = {
        key: namespace if key == _HELMS_NAMESPACE else text
        for key, text in obj["metadata"].get("annotations", {}).items()
        if not key.startswith(_OF_THE_BINDING)
    }
    metadata = {"name": _name(obj), "labels": obj["metadata"].get("labels", {}), "annotations": annotations}
    content: Obj = {key: obj[key] for key in ("type", "data") if key in obj}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}


def _name(obj: Obj) -> str:
    return str(obj["metadata"]["name"])
