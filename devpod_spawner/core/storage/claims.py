"""Which of the namespace's claims is which of a user's disks."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from devpod_spawner.core import names
from devpod_spawner.core.objects import Obj, annotations_of, is_terminating, labels_of, name_of, phase_of
from devpod_spawner.core.storage.records import Shape, awaits_copy, copy_state_of, is_snapshot
from devpod_spawner.core.units import amount, as_quantity
from devpod_spawner.core.users.people import Person

WORKSPACE = "workspace"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def own_claims(person: Person, claims: Mapping[str, Obj]) -> list[Obj]:
    theirs = (claim for claim in claims.values() if labels_of(claim).get(names.OWNER) == person.owner)
    return [claim for claim in theirs if is_a_disk(claim)]


def is_a_disk(claim: Obj) -> bool:
    """Whether a claim is a disk. A snapshot is not, nor is a restore's claim until it is verified."""
    copy_state = copy_state_of(claim)
    return not is_snapshot(claim) and not (copy_state and copy_state.replaces and not copy_state.is_verified)


def labelled(label: str, own: Iterable[Obj]) -> Obj | None:
    return max((c for c in own if labels_of(c).get(names.DISK) == label), key=awaits_copy, default=None)


def server_of(claim: Obj, home_names: Collection[str]) -> str:
    # A home that all servers shared is annotated with whichever of them started first.
    return "" if name_of(claim) in home_names else annotations_of(claim).get(names.HUB_SERVER, "")


def find_home(
    person: Person, server: str, claims: Mapping[str, Obj], home_names: Collection[str]
) -> Obj | None:
    """A user's home claim. A named server that had a home of its own keeps it; all others share the user's."""

    def is_theirs(claim: Obj) -> bool:
        labels, annotations = labels_of(claim), annotations_of(claim)
        if names.OWNER in labels:
            return labels[names.OWNER] == person.owner and labels.get(names.DISK) == WORKSPACE
        if names.HUB_USER in annotations:
            is_home = labels.get("component") == "singleuser-storage" or name_of(claim) in home_names
            return is_home and annotations[names.HUB_USER] == person.name
        return name_of(claim) in home_names

    def rank(claim: Obj) -> tuple[bool, bool, bool, bool, str]:
        return (
            server_of(claim, home_names) != server,
            not awaits_copy(claim),
            names.OWNER not in labels_of(claim),
            name_of(claim) not in home_names,
            claim["metadata"].get("creationTimestamp", ""),
        )

    homes = (claim for claim in claims.values() if is_theirs(claim) and is_a_disk(claim))
    return min((c for c in homes if server_of(c, home_names) in ("", server)), key=rank, default=None)


def unused_claim_name(first: str, claims: Collection[str]) -> str:
    return next(name for name in names.claim_names(first) if name not in claims)


def shaped_claim(metadata: Obj, shape: Shape) -> Obj:
    spec: Obj = {
        "accessModes": [shape.access_mode],
        "resources": {"requests": {"storage": as_quantity("storage", shape.size)}},
    }
    if shape.storage_class is not None:
        spec["storageClassName"] = shape.storage_class
    annotations = {key: text for key, text in metadata.get("annotations", {}).items() if key != names.FOLDER}
    metadata = metadata | {
        "annotations": annotations | ({names.FOLDER: shape.folder} if shape.folder else {})
    }
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def requested_size(claim: Obj) -> int:
    return amount("storage", claim["spec"]["resources"]["requests"]["storage"])


def is_bound(claim: Obj) -> bool:
    return phase_of(claim) == "Bound"


def state_of(
    claim: Obj | None, *, is_ours_to_make: bool
) -> Literal["not_created", "pending", "ready", "lost"]:
    if claim is None:
        return "not_created" if is_ours_to_make else "lost"
    return "ready" if is_bound(claim) else "lost" if phase_of(claim) == "Lost" else "pending"


def why_unusable(claim: Obj) -> str | None:
    """Why no pod can mount this claim, as the end of a sentence."""
    if is_terminating(claim):
        return "is being deleted"
    return "has lost its volume" if phase_of(claim) == "Lost" else None


def find_class(name: str | None, classes: Mapping[str, Obj]) -> Obj | None:
    """The storage class of this name, or for None the cluster's default."""
    if name is not None:
        return classes.get(name)
    return next(
        (each for each in classes.values() if annotations_of(each).get(_DEFAULT_CLASS) == "true"), None
    )


def why_no_class(name: str | None, classes: Mapping[str, Obj]) -> str | None:
    """Why no claim of this class can be made, as the end of a sentence. "" asks for no class."""
    if name == "" or find_class(name, classes):
        return None
    lack = f"the storage class {name} does not exist" if name else "there is no default storage class"
    return f"cannot be made: {lack}"
