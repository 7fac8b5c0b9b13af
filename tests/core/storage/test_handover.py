import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.storage.handover import givable, make_room, relabelling
from devpod_spawner.core.users.people import Person
from tests.core.storage.values import ONLY_A_WORKSPACE, copied, disk, filling, inventory
from tests.core.values import ADA, NOON, claim, settings, z2jh_home

GRACE = Person("gh2", "grace")
GRACES = disk("workspace", person=GRACE, annotations={names.FOLDER: "grace", names.HUB_SERVER: "second"})


def relabelled(made, person, name):
    metadata = made["metadata"] | {"resourceVersion": "1"}
    patch = relabelling({"metadata": metadata}, person, name, NOON)["metadata"]
    merged = {
        part: {key: text for key, text in (metadata[part] | patch[part]).items() if text}
        for part in ("labels", "annotations")
    }
    return made | {"metadata": metadata | merged}


def disks_of(person, *claims, **options):
    return {
        d.title: (d.claim, bool(d.existing), d.folder)
        for d in inventory(*claims, person=person, **options).disks
    }


def test_the_receiver_has_the_files_and_the_giver_gets_a_new_claim():
    assert make_room(GRACES, "workspace", inventory(GRACES), may_set_aside=False) is None
    given = relabelled(GRACES, ADA, "workspace")
    assert disks_of(ADA, given) == {"workspace": ("devpod-workspace-gh2", True, "grace")}
    assert disks_of(GRACE, given) == {"workspace": ("devpod-workspace-gh2.2", False, None)}


@pytest.mark.parametrize("own", [disk("workspace"), z2jh_home("claim-ada", "ada")])
def test_the_receivers_own_is_set_aside_under_a_free_name(own):
    taken = disk("workspace-old")
    aside = make_room(GRACES, "workspace", inventory(own, taken, GRACES), may_set_aside=True)
    claims = (relabelled(aside.claim, ADA, aside.name), taken)
    assert not disks_of(ADA, *claims)["workspace"][1]  # as after a crash here
    assert {
        title: found[0]
        for title, found in disks_of(ADA, *claims, relabelled(GRACES, ADA, "workspace")).items()
    } == {
        "workspace": "devpod-workspace-gh2",
        "workspace-old": "devpod-workspace-old-gh1",
        "workspace-old2": own["metadata"]["name"],
    }


@pytest.mark.parametrize(
    ("given", "name", "why"),
    [
        (GRACES, "workspace", "ada already has a disk workspace"),
        (GRACES, "Her Files", "cannot name a disk"),
        (GRACES, "cache", "kept for one of the hub's own"),
        (GRACES, "data", "cannot be replaced"),
        (disk("workspace"), "workspace", "is already the disk workspace of ada"),
    ],
)
def test_names_that_the_receiver_cannot_have(given, name, why):
    theirs = inventory(disk("workspace"), volumes=ONLY_A_WORKSPACE | {"data": {"claim": "nfs"}})
    with pytest.raises(Refusal, match=why):
        make_room(given, name, theirs, may_set_aside=False)


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (None, "no user's claim"),
        (claim("hub-db-dir"), "no user's claim"),
        (disk("workspace", deletionTimestamp="now"), "no user's claim"),
        (copied("monday"), "is a snapshot"),
        (filling(disk("clone")), "unfinished copy"),
    ],
)
def test_only_a_users_whole_disk_is_given(found, why):
    with pytest.raises(Refusal, match=why):
        givable("it", found, settings())
