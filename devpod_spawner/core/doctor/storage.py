"""The storage classes and claims that the settings name: access modes, binding, growth and snapshots."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, judgement, some
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, is_terminating, name_of, phase_of
from devpod_spawner.core.pods.final_causes import is_storage_busy
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.affinity import is_shareable
from devpod_spawner.core.storage.claims import find_class, is_bound, why_unusable
from devpod_spawner.core.storage.inventory import Classes
from devpod_spawner.core.storage.shared_volumes import check_shared, plan_shared, shared_warnings
from devpod_spawner.core.users.people import Person

STORAGE = Check("storage")

# A class does not say which access modes it has, so its driver and its claims have to.
_ONE_NODE_DRIVERS = frozenset(
    {
        "ebs.csi.aws.com",
        "ebs.csi.eks.amazonaws.com",
        "kubernetes.io/aws-ebs",
        "pd.csi.storage.gke.io",
        "kubernetes.io/gce-pd",
        "disk.csi.azure.com",
        "kubernetes.io/azure-disk",
        "cinder.csi.openstack.org",
        "dobs.csi.digitalocean.com",
        "csi.hetzner.cloud",
        "rancher.io/local-path",
        "openebs.io/local",
        "topolvm.io",
    }
)
# It holds no disk to its size, and cannot resize one.
_ELASTIC_DRIVER = "efs.csi.aws.com"


@dataclass(frozen=True)
class StorageFacts:
    """The cluster's storage, as far as the checks need it."""

    classes: Mapping[str, Obj]
    snapshot_classes: Sequence[Obj] | None = None
    """None where the cluster has no snapshot API, or the hub may not use it."""
    claims: Mapping[str, Obj] = field(default_factory=dict)
    failures: Sequence[Obj] = ()
    """Events of the reason ProvisioningFailed."""
    mounted: Collection[str] = ()
    """The paths of the operator's own mounts."""


@dataclass(frozen=True)
class _Use:
    key: str
    is_many: bool
    is_a_users: bool


@judgement
def judge_storage(settings: Settings, facts: StorageFacts) -> Iterator[Finding]:
    uses: dict[str, list[_Use]] = defaultdict(list)
    unmade: dict[str | None, list[str]] = defaultdict(list)

    def note(use: _Use, class_name: str | None) -> None:
        if found := find_class(class_name, facts.classes):
            uses[name_of(found)].append(use)
        elif class_name != "":  # that asks for a volume that the operator has made
            unmade[class_name].append(use.key)

    for name, volume in settings.disks.items():
        if volume.claim:
            yield from _existing_claim(f"DevPod.volumes.{name}", volume.claim, facts, needs_many=True)
        else:
            note(
                _Use(f"DevPod.volumes.{name}", volume.access_mode == "ReadWriteMany", True),
                volume.storage_class,
            )
    for claim in settings.jobs.data_claims:
        yield from _existing_claim("DevPod.jobs.data_claims", claim, facts, needs_many=False)
    in_every_group = Person(
        "", "", frozenset(g for each in settings.group_volumes.values() for g in each.groups)
    )
    for common in plan_shared(settings, in_every_group, facts.claims, facts.mounted):
        if not (common.existing or common.settings.claim):
            note(_Use(f"DevPod.{common.key}", True, False), common.storage_class)
            continue
        try:
            check_shared([common], facts.classes)
        except Refusal as why:
            fix = f"Set DevPod.{common.key}.claim to a bound ReadWriteMany claim in the hub's namespace."
            yield STORAGE.fault("bad_claim", why.message.removesuffix(" Tell your administrator."), fix)
    for warning in shared_warnings(settings, facts.mounted):
        cause, _, fix = warning.rpartition(". ")
        yield STORAGE.warning("volume_left_out", f"{cause}.", fix)

    yield from (_no_class(class_name, keys, facts) for class_name, keys in unmade.items())
    for name, its in uses.items():
        yield from _access(facts.classes[name], its, facts)
        if users_disks := [use.key for use in its if use.is_a_users]:
            yield from _abilities(facts.classes[name], users_disks, settings, facts)
    yield from _stuck_claims(facts)
    yield STORAGE.ok(_summary(uses, settings, facts))


def _existing_claim(key: str, name: str, facts: StorageFacts, *, needs_many: bool) -> Iterator[Finding]:
    claim = facts.claims.get(name)
    if not claim or why_unusable(claim):
        yield STORAGE.problem(
            "bad_claim",
            f"The claim {name} of {key} {'is lost or being deleted' if claim else 'does not exist'}.",
            f"Create it in the hub's namespace, or correct {key}.",
            is_fault=needs_many,
        )
    elif needs_many and not is_shareable(claim):
        yield STORAGE.warning(
            "claim_on_one_node",
            f"Every user mounts the claim {name} of {key}, and only one node can have it at a time.",
            f"Move its files to a ReadWriteMany claim, and name that in {key}.claim.",
        )


def _no_class(name: str | None, keys: Sequence[str], facts: StorageFacts) -> Finding:
    choose = f"Set storage_class there to one of {some(sorted(facts.classes))}"
    fix = choose if facts.classes else "Install a storage driver, such as csi-driver-nfs, and make a class"
    if name:
        message = f"The storage class {name} of {some(keys)} does not exist, so no new user can start."
        return STORAGE.fault("no_such_class", message, f"{fix}.")
    return STORAGE.fault(
        "no_default_class",
        f"The cluster has no default storage class for {some(keys)}, so no new user can start.",
        f"{fix}, or run: kubectl annotate storageclass NAME "
        "storageclass.kubernetes.io/is-default-class=true --overwrite",
    )


def _access(kind: Obj, uses: Sequence[_Use], facts: StorageFacts) -> Iterator[Finding]:
    name, driver = name_of(kind), kind["provisioner"]
    waits = kind.get("volumeBindingMode") == "WaitForFirstConsumer"
    if (many := [use.key for use in uses if use.is_many]) and not _has_bound_many(name, facts):
        fix = (
            "Set storage_class there to a class of NFS, CephFS, EFS or Filestore, or for users' disks set "
            "access_mode to ReadWriteOnce."
        )
        if driver in _ONE_NODE_DRIVERS or driver.endswith("rbd.csi.ceph.com"):
            message = f"The class {name} ({driver}) cannot be ReadWriteMany, as {some(many)} must be."
            yield STORAGE.fault("no_read_write_many", message, fix)
        elif waits:
            yield STORAGE.warning(
                "read_write_many_unproven",
                f"The class {name} waits for a pod's node, as those of one-node disks do, and has made no "
                f"ReadWriteMany claim here yet. It must for {some(many)}.",
                f"Start a pod to find out. If that fails: {fix}",
            )
    if once := [use.key for use in uses if not use.is_many]:
        if not waits:
            yield STORAGE.warning(
                "binds_immediately",
                f"The class {name} binds at once, so a disk of {some(once)} may be made in a zone with no GPUs.",
                "Set storage_class there to a class with volumeBindingMode: WaitForFirstConsumer.",
            )
        yield STORAGE.warning(
            "one_node_disks",
            f"ReadWriteOnce in {some(once)} ties a user's work to one node, so multi-node work is refused.",
            "If you need that, set access_mode there to ReadWriteMany, with a class that has it. "
            "Existing disks keep their mode.",
        )


def _has_bound_many(class_name: str, facts: StorageFacts) -> bool:
    return any(
        claim["spec"].get("storageClassName") == class_name
        and "ReadWriteMany" in claim["spec"]["accessModes"]
        and is_bound(claim)
        for claim in facts.claims.values()
    )


def _abilities(kind: Obj, keys: Sequence[str], settings: Settings, facts: StorageFacts) -> Iterator[Finding]:
    name = name_of(kind)
    if not kind.get("allowVolumeExpansion") and kind["provisioner"] != _ELASTIC_DRIVER:
        yield STORAGE.warning(
            "cannot_grow",
            f"The class {name} cannot grow, so users cannot resize the disks of {some(keys)}.",
            f"If its driver can, run: kubectl patch storageclass {name} -p '{{\"allowVolumeExpansion\": true}}'",
        )
    classes = Classes(settings, facts.classes, facts.snapshot_classes or ())
    if classes.always_copies(kind) or classes.snapshot_class(kind):
        return
    at_stop = settings.storage.snapshots_at_stop
    at_each_stop = at_stop.keep and any(f"DevPod.volumes.{disk}" in keys for disk in at_stop.disks)
    cost = f"each snapshot of {some(keys)} is a full copy{', and one is made at every stop' * bool(at_each_stop)}."
    or_accept = "To accept copies, set DevPod.storage.snapshot_method to copy."
    if facts.snapshot_classes is None:
        yield STORAGE.warning(
            "no_snapshot_api",
            f"The hub finds no VolumeSnapshot API that it may use, so {cost}",
            f"Install the CRDs and the controller of kubernetes-csi/external-snapshotter, and "
            f"this release's chart. {or_accept}",
        )
    else:
        yield STORAGE.warning(
            "no_snapshot_class",
            f"The class {name} has no VolumeSnapshotClass, so {cost}",
            f"If its driver has snapshots, make a VolumeSnapshotClass with driver: {kind['provisioner']}. {or_accept}",
        )


def _stuck_claims(facts: StorageFacts) -> Iterator[Finding]:
    pending = {
        claim["metadata"].get("uid"): claim
        for claim in facts.claims.values()
        if phase_of(claim) == "Pending" and not is_terminating(claim)
    }
    stuck: dict[str, dict[str, str]] = defaultdict(dict)
    for event in facts.failures:
        claim = pending.get(event["involvedObject"].get("uid"))
        # A slow driver reports an error on each try, and a restore fails for causes of its own.
        if claim and not is_storage_busy(event["message"]) and not claim["spec"].get("dataSource"):
            stuck[claim["spec"].get("storageClassName", "")][name_of(claim)] = event["message"]
    for class_name, said in stuck.items():
        first = next(iter(said))
        yield STORAGE.fault(
            "provisioning_fails",
            f"The class {class_name} fails to make {some(said)}: {' '.join(said[first].split())[-300:].rstrip('.')}.",
            f"Repair the class or its driver. Or choose another class or access_mode, and delete the "
            f"claim, which holds no data yet. In the hub's namespace: kubectl delete pvc {first}",
        )


def _summary(uses: Mapping[str, Sequence[_Use]], settings: Settings, facts: StorageFacts) -> str:
    def describe(name: str) -> str:
        traits = ["ReadWriteMany" if _has_bound_many(name, facts) else "no ReadWriteMany claim bound yet"]
        if any(use.is_a_users for use in uses[name]):
            copies = Classes(settings, facts.classes, ()).always_copies(facts.classes[name])
            traits += ["grows", "copies for snapshots" if copies else "snapshots"]
        return f"{name} ({', '.join(traits)})"

    return f"The classes fit: {some(map(describe, uses))}." if uses else "The disks need no storage class."
