from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.pods.group_privileges import lost_privilege, privileges_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.access import (
    MOST_REVOCATIONS,
    AccessRecord,
    Block,
    Deletion,
    Membership,
    access_problem,
    bar_of,
    revocations,
)
from tests.core.values import NOON

DAY = timedelta(days=1)


def block(at, active=True):
    return AccessRecord(block=Block(at=at, active=active, by="admin", reason="A lost laptop."))


@pytest.mark.parametrize("active", [True, False])
def test_the_later_fact_wins_whichever_side_is_the_backup(active):
    backup, present = block(NOON, not active), block(NOON + DAY, active)
    assert backup.merged_with(present).is_blocked == present.merged_with(backup).is_blocked == active


def test_revocations_add_up_and_only_the_oldest_make_room():
    many = revocations(map(str, range(MOST_REVOCATIONS)), NOON)
    merged = revocations(["new"], NOON + DAY).merged_with(many).merged_with(revocations(["old"], NOON - DAY))
    assert len(merged.revoked_tokens) == MOST_REVOCATIONS
    assert "new" in merged.revoked_tokens
    assert "old" not in merged.revoked_tokens


@pytest.mark.parametrize(
    ("state", "kind"),
    [("member", None), ("unchecked", None), ("left", "left"), ("sign_in_needed", "sign_in_needed")],
)
def test_membership_bars_and_a_block_bars_whatever_github_says(state, kind):
    record = AccessRecord(membership=Membership(at=NOON, state=state))
    assert getattr(bar_of(record), "kind", None) == kind
    assert bar_of(record.merged_with(block(NOON))).message.startswith("admin blocked this account: A lost")


def test_a_deletion_is_erased_after_30_days_unless_it_was_undone():
    deleted = AccessRecord(deletion=Deletion(at=NOON, active=True))
    undone = deleted.merged_with(AccessRecord(deletion=Deletion(at=NOON + DAY, active=False)))
    assert [deleted.is_due_for_erasure(NOON + days * DAY) for days in (29, 30)] == [False, True]
    assert not undone.is_due_for_erasure(NOON + 99 * DAY)
    assert access_problem(deleted, NOON + 29 * DAY).state == "deleted"
    assert access_problem(deleted, NOON + 30 * DAY) is None


SETTINGS = Settings.model_validate(
    {
        "ssh": {"image": "sshd:1"},
        "gpu_types": {"h100": {"groups": ["team"]}, "t4": {}},
        "images": {"open": {"image": "open:1"}, "closed": {"image": "closed:1", "groups": ["team"]}},
        "group_volumes": {"team": {"readers": ["guests"]}},
        "jobs": {"data_claims": {"scans": ["team"], "mnist": []}},
        "accounts": {"sudo": ["team"], "group_gids": {"team": [700]}},
    }
)


def claim(name, claim_name, **mount):
    volume = {"name": name, "persistentVolumeClaim": {"claimName": claim_name}}
    return {"volumes": [volume], "containers": [{"volumeMounts": [{"name": name, **mount}]}]}


def privileges(spec=None, gpu_type="t4", image="open:1", settings=SETTINGS):
    spec = {"containers": [{}], "volumes": [], **(spec or {})}
    spec["containers"][0]["image"] = image
    return privileges_of({"metadata": {"labels": {names.GPU_TYPE: gpu_type}}, "spec": spec}, settings)


@pytest.mark.parametrize(
    ("job", "what"),
    [
        ({"spec": claim("devpod-group-team", "devpod-team-group", mountPath="/groups/team")}, "/groups/team"),
        ({"spec": claim("devpod-data-0", "scans", mountPath="/data/scans")}, "the data scans"),
        ({"gpu_type": "h100"}, "the GPU type h100"),
        ({"image": "closed:1"}, "the image closed:1"),
        ({"spec": {"containers": [{"env": [{"name": "DEVPOD_UID"}]}]}}, "root or sudo"),
        ({"spec": {"securityContext": {"supplementalGroups": [100, 700]}}}, "the gid 700"),
    ],
)
def test_a_waiting_job_needs_the_groups_that_gave_it_something(job, what):
    assert lost_privilege(privileges(**job), frozenset({"team"})) is None
    assert lost_privilege(privileges(**job), frozenset({"guests"})).what == what


def test_a_job_needs_no_group_for_what_is_open_and_a_reader_may_read():
    assert privileges(claim("devpod-data-0", "mnist", mountPath="/data/mnist")) == []
    reading = claim("devpod-group-team", "devpod-team-group", mountPath="/groups/team", readOnly=True)
    assert lost_privilege(privileges(reading), frozenset({"guests"})) is None


def test_default_settings_give_nothing_by_group():
    settings = Settings.model_validate({"ssh": {"image": "sshd:1"}})
    assert privileges(gpu_type="h100", image="any:1", settings=settings) == []


def test_an_image_that_the_operator_has_since_replaced_holds_nothing():
    assert privileges(image="open:0") == []


def test_an_own_image_needs_the_groups_that_may_bring_one():
    policy = {"allow": "any", "groups": ["team"]}
    settings = Settings.model_validate({"ssh": {"image": "sshd:1"}, "image_policy": policy})
    pod = {"metadata": {}, "spec": {"containers": [{"image": "ghcr.io/ada/own:1"}], "volumes": []}}
    (privilege,) = privileges_of(pod, settings, "ghcr.io/ada/own:1")
    assert str(privilege) == "the unlisted image ghcr.io/ada/own:1, which is for members of team"
    assert privileges_of(pod, settings, "listed-back-then") == []
