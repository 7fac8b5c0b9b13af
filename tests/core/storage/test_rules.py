import random

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.disks import StopSnapshotSettings
from devpod_spawner.core.storage import quotas, rules
from devpod_spawner.core.units import GIB
from devpod_spawner.core.users.people import Person
from tests.core.storage.values import ONLY_A_WORKSPACE, copied, cut, disk, filling, inventory
from tests.core.values import NOON, claim, settings


def reason(check, *arguments):
    with pytest.raises(Refusal) as refused:
        check(*arguments)
    return refused.value.reason


@pytest.mark.parametrize(
    ("name", "why"),
    [
        *((name, "bad_name") for name in ("", "A", "1st", "a.b", "a-", "../x", "a\n", "x" * 25, "cache")),
        ("trial", "disk_exists"),
        ("workspace", "disk_exists"),
        ("second", "too_many_disks"),
    ],
)
def test_a_new_disks_name(name, why):
    assert reason(rules.check_new_disk, name, inventory(disk("trial"), storage={"max_disks": 1})) == why


@pytest.mark.parametrize("given", [{"storage": {"max_disks": 0}}, {"volumes": {"workspace": False}}])
def test_a_hub_can_have_no_named_disks(given):
    assert reason(rules.check_new_disk, "trial", inventory(**given)) == "not_allowed"


def test_a_new_snapshots_name_and_their_number():
    found = inventory(copied("first"), copied("auto", origin="stop"), storage={"max_snapshots": 2})
    rules.check_new_snapshot("second", found)
    assert reason(rules.check_new_snapshot, "first", found) == "snapshot_exists"
    assert (
        reason(rules.check_new_snapshot, "s", inventory(storage={"max_snapshots": 0})) == "too_many_snapshots"
    )
    taken = inventory(copied("workspace-20260301-120000")).snapshots
    assert rules.snapshot_name("workspace", "", NOON, taken) == "workspace-20260301-120000-2"
    rules.check_new_snapshot(rules.snapshot_name("workspace." + "x" * 60, "before-restore", NOON, []), found)


@pytest.mark.parametrize(
    ("text", "size"),
    [("200Gi", 200 * GIB), ("1.5 TiB", 1536 * GIB), ("2gb", 2 * 10**9), ("2000000", 2000000)],
)
def test_sizes(text, size):
    assert rules.read_size(text, settings()) == size


@pytest.mark.parametrize("text", ["", "big", "-1Gi", "0", "200", "1e99", "1.2.3G", "NaN", "3Ti"])
def test_what_is_no_size_or_too_large(text):
    assert reason(rules.read_size, text, settings()) == "bad_size"


def test_the_operator_can_allow_larger_disks():
    assert rules.read_size("500Ti", settings(storage={"max_size": "500Ti"})) == 500 * 1024 * GIB


def test_many_large_disks_meet_a_quota_by_default():
    found = inventory(disk("workspace"))
    storage = quotas.storage_view(found, [])
    quotas.check_quota(storage, 9 * 1024 * GIB)
    assert reason(quotas.check_quota, storage, 10 * 1024 * GIB) == "storage_quota"


@pytest.mark.parametrize(
    ("made", "size", "outcome"),
    [
        (disk("workspace"), 15, 5 * GIB),
        (disk("workspace", storage_class="nfs"), 10, 0),
        (disk("other"), 12, 2 * GIB),
        (disk("workspace"), 9, "cannot_shrink"),
        (disk("workspace", storage_class="nfs"), 11, "disk_cannot_grow"),
        (disk("workspace", phase="Pending"), 11, "disk_not_ready"),
        (filling(disk("workspace")), 11, "disk_not_ready"),
    ],
)
def test_resizing(made, size, outcome):
    found = inventory(made)
    arguments = found.disk("workspace"), size * GIB, found
    assert (
        reason(rules.growth, *arguments) if isinstance(outcome, str) else rules.growth(*arguments)
    ) == outcome


def test_an_operators_claim_is_not_the_users_to_change():
    found = inventory(claim("nfs"), volumes=ONLY_A_WORKSPACE | {"data": {"claim": "nfs"}})
    data = found.disk("data")
    assert reason(rules.growth, data, 99 * GIB, found) == "operator_disk"
    assert reason(rules.whole_claim, data, found.person) == "operator_disk"
    assert reason(rules.check_removable, data, "data") == "operator_disk"


def test_a_removal_needs_the_exact_name_and_waits_for_a_restore():
    trial = inventory(disk("trial")).disk("trial")
    assert {reason(rules.check_removable, trial, typed) for typed in ("", "Trial", "yes")} == {
        "not_confirmed"
    }
    incoming = filling(disk("trial", claim_name="new"), replaces=trial.claim)
    assert (
        reason(rules.check_removable, inventory(disk("trial"), incoming).disk("trial"), "trial")
        == "disk_in_use"
    )


def test_the_quota_counts_disks_to_come_and_the_users_own_snapshots():
    found = inventory(
        *(disk("trial"), copied("a"), cut("b", None), copied("kept", origin="restore")),
        *(copied("auto", origin="stop"), disk("gone", deletionTimestamp="now")),
        filling(disk("trial", claim_name="new"), replaces="devpod-trial-gh1", failure="It broke."),
    )
    storage = quotas.storage_view(found, [])
    assert (storage.used_bytes, storage.quotas[0].used_bytes) == (50 * GIB, 50 * GIB)


@pytest.mark.parametrize(
    ("name", "groups", "allowed"), [("cy", "", 20), ("cy", "a", 15), ("cy", "ab", 40), ("Ada", "ab", 11)]
)
def test_a_users_quota_wins_over_their_groups_and_those_over_the_default(name, groups, allowed):
    stated = {
        "default": {"storage": "20Gi"},
        "members": {"a": {"storage": "15Gi"}, "b": {"storage": "40Gi"}},
        "users": {"ada": {"storage": "11Gi"}, "cy": {"gpus": 1}},
    }
    found = inventory(person=Person("gh1", name, frozenset(groups)), quotas=stated)
    assert [each.allowed_bytes for each in quotas.storage_view(found, []).quotas] == [allowed * GIB]


def test_a_groups_members_share_its_quota():
    ada, bob, new = (
        Person(f"gh{n}", name, frozenset(["lab"])) for n, name in enumerate(("ada", "bob", "new"))
    )
    outsider = Person("gh9", "out")
    found = inventory(
        *(disk("workspace", person=each) for each in (ada, bob, outsider)),
        person=ada,
        quotas={"groups": {"lab": {"storage": "25Gi"}}},
    )
    storage = quotas.storage_view(found, [ada, bob, new, outsider])
    quotas.check_quota(storage, 5 * GIB)
    with pytest.raises(Refusal, match="group lab is 25 GiB, of which 20 GiB is taken, and this needs 6 GiB"):
        quotas.check_quota(storage, 6 * GIB)


def pruned(snapshots, **policy):
    found = inventory(*snapshots)
    doomed = quotas.to_prune(found.snapshots, found.claims.values(), StopSnapshotSettings(**policy), NOON)
    return {each.note.name for each in doomed}


def test_retention_counts_good_snapshots_of_each_disk():
    states = ("failed", "creating", "ready", "failed", "ready", "ready")
    taken = [copied(f"s{age}", state, origin="stop", hours_old=age) for age, state in enumerate(states)]
    taken.append(copied("other", origin="stop", of="trial", hours_old=9))
    assert pruned(taken, keep=2) == {"s3", "s5"}
    assert pruned(taken, keep=9, keep_for="1h") == {"s3", "s4", "s5"}
    assert pruned(taken, keep=0) == set()


def at_stops(*claim_uids):
    return [
        copied(f"s{age}", origin="stop", hours_old=age, stopped_claim=uid)
        for age, uid in enumerate(claim_uids)
    ]


def test_an_empty_disk_in_the_place_of_a_lost_one_does_not_push_out_its_last_snapshot():
    taken = at_stops("uid", "uid", "lost", "lost")
    assert pruned([disk("workspace"), *taken], keep=1, keep_for="1h") == {"s1", "s3"}


def test_retention_goes_on_across_a_restore_which_kept_the_old_claim():
    kept = copied("kept", origin="restore")
    kept["metadata"]["uid"] = "replaced"
    assert pruned([disk("workspace"), kept, *at_stops("uid", "replaced")], keep=1) == {"s1"}


def test_the_stop_snapshots_of_a_removed_disk_count_as_the_disk_did():
    found = inventory(disk("workspace"), *at_stops("uid", "removed", "removed"))
    assert quotas.storage_view(found, []).used_bytes == 20 * GIB


def test_retention_never_takes_a_users_own_snapshot_or_the_last_good_one():
    dice = random.Random(6)
    for _ in range(200):
        kinds = [
            (dice.choice(["ready", "failed", "creating"]), dice.choice(["stop", "stop", "manual", "restore"]))
            for _ in range(dice.randint(1, 8))
        ]
        taken = [
            copied(f"s{n}", state, origin=origin, hours_old=n + 2) for n, (state, origin) in enumerate(kinds)
        ]
        gone = pruned(taken, keep=dice.randint(1, 3), keep_for=dice.choice([None, "1h"]))
        assert all(kinds[int(name[1:])] in (("ready", "stop"), ("failed", "stop")) for name in gone)
        assert ("ready", "stop") not in kinds or f"s{kinds.index(('ready', 'stop'))}" not in gone


def test_snapshots_at_stop_must_be_of_disks_that_exist():
    with pytest.raises(ValueError, match="has home, which is not in volumes"):
        settings(storage={"snapshots_at_stop": {"keep": 1, "disks": ["home"]}})
