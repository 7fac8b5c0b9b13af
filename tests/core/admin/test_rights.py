"""A group lead manages their group, and gains nothing at the cost of the others."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from devpod_spawner.core.admin.rights import Reach, Rights
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.people import Person

TEAM = frozenset({"vision"})
MEMBER, LEADER, BOSS = (Person(name, name, TEAM) for name in ("ada", "lead", "boss"))
STRANGER = Person("bob", "bob", frozenset({"speech"}))
GROUP, ALL = Reach(users=frozenset({"lead"}), groups=TEAM), Reach(everyone=True)
LEAD = Rights("lead", GROUP, GROUP, GROUP, protected=frozenset({"boss"}))
ADMIN = Rights("root", ALL, ALL, ALL, overrules=True)


def allowed(check, *arguments):
    try:
        check(*arguments)
    except Refusal:
        return False
    return True


@pytest.mark.parametrize(
    ("rights", "person", "manages", "offboards"),
    [
        (LEAD, MEMBER, True, True),
        (LEAD, STRANGER, False, False),
        (LEAD, BOSS, False, False),
        (LEAD, LEADER, True, False),
        (replace(LEAD, offboard=Reach()), MEMBER, True, False),
        (replace(LEAD, manage=ALL, offboard=ALL), BOSS, True, False),
        (ADMIN, BOSS, True, True),
        (Rights("viewer", ALL), MEMBER, False, False),
    ],
)
def test_who_may_act_on_whom(rights, person, manages, offboards):
    assert rights.may_manage(person) == allowed(rights.check_manage, person) == manages
    assert allowed(rights.check_offboard, person) == offboards


def test_everyones_scope_over_themselves_manages_nobody():
    assert not Reach(users=frozenset({"ada"})).goes_beyond("ada")
    assert GROUP.goes_beyond("lead")


@pytest.mark.parametrize(
    ("person", "gpu_type", "waiting", "expected"),
    [
        (MEMBER, "h100", [], True),
        (MEMBER, "h100", [LEADER], True),
        (MEMBER, "h100", [LEADER, STRANGER], False),
        (MEMBER, None, [STRANGER], True),
        (LEADER, "h100", [], False),
    ],
)
def test_a_lead_keeps_no_idle_gpu_from_another_group(person, gpu_type, waiting, expected):
    assert allowed(LEAD.check_exempt, person, gpu_type, waiting) == expected
    assert allowed(ADMIN.check_exempt, person, gpu_type, waiting)


@pytest.mark.parametrize(
    ("moved", "by", "may_go"),
    [
        (None, None, {"back", "normal"}),
        ("back", "lead", {"back", "normal"}),
        ("back", "root", set()),
        ("front", "root", set()),
    ],
)
def test_a_lead_only_sends_back_and_undoes_only_their_own_move(moved, by, may_go):
    request, places = SimpleNamespace(moved=moved), {"front", "back", "normal"}
    assert {to for to in places if allowed(LEAD.check_move, request, to, by)} == may_go
    assert all(allowed(ADMIN.check_move, request, to, by) for to in places)


def test_a_lead_changes_only_an_exemption_of_their_own():
    assert allowed(LEAD.check_change_of_exemption, LEAD.actor)
    assert not allowed(LEAD.check_change_of_exemption, "someone")
    assert allowed(ADMIN.check_change_of_exemption, "someone")


def test_only_an_admin_takes_a_disk_from_an_admin_or_puts_one_in_their_pods():
    deputy = replace(ADMIN, protected=frozenset({"boss"}))
    assert allowed(deputy.check_handover, MEMBER, STRANGER)
    assert allowed(ADMIN.check_handover, MEMBER, BOSS)
    assert not allowed(deputy.check_handover, MEMBER, BOSS)
    assert not allowed(deputy.check_handover, BOSS, MEMBER)
    assert not allowed(LEAD.check_handover, MEMBER, LEADER)
    assert [deputy.may_give_disks_of(each) for each in (MEMBER, BOSS)] == [True, False]
