from contextlib import nullcontext
from dataclasses import replace

import pytest

from devpod_spawner.core.doctor.pod_security import judge_accounts
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.images.user_groups import check_unlisted_image, uses_strict_groups
from devpod_spawner.core.objects import Node
from devpod_spawner.core.users.people import Person
from tests.core.users.test_accounts import specs, workload
from tests.core.values import settings

ANY = {"image_policy": {"allow": "any"}}
OWN_IDS = {"accounts": {"group_gids": {"vision": [6200]}}}


def node(name, **status):
    return Node.read({"metadata": {"name": name}, "status": {"allocatable": {"cpu": "1"}, **status}})


NEW = node("new", features={"supplementalGroupsPolicy": True})
OLD = node("old", features={"supplementalGroupsPolicy": False})


@pytest.mark.parametrize(
    ("ours", "nodes", "is_strict", "named"),
    [
        (ANY | OWN_IDS, [NEW], True, None),
        (ANY | {"account_hook": print}, [NEW, node("joining", allocatable={})], True, None),
        (ANY | OWN_IDS, [NEW, OLD, node("older")], False, "on old, older."),
        (ANY, [NEW], False, None),
        (ANY, [OLD], False, None),
        (OWN_IDS, [OLD], False, None),
    ],
)
def test_groups_are_strict_where_it_matters_or_the_doctor_says_why_not(ours, nodes, is_strict, named):
    assert uses_strict_groups(settings(**ours), nodes) == is_strict
    findings = judge_accounts(settings(**ours), nodes)
    assert [named in each.message for each in findings] == ([True] if named else [])


@pytest.mark.parametrize(
    ("ours", "nodes", "is_refused"),
    [
        (OWN_IDS, [NEW, OLD], True),
        ({"accounts": {"set_elsewhere": True}}, [OLD], True),
        (OWN_IDS, [NEW], False),
        ({}, [OLD], False),
        (OWN_IDS | {"users_trust_one_another": True}, [OLD], False),
        ({"accounts": OWN_IDS["accounts"] | {"accept_groups_from_images": True}}, [OLD], False),
        ({"accounts": OWN_IDS["accounts"] | {"sudo": True}}, [OLD], False),
    ],
)
def test_an_image_that_could_choose_its_groups_runs_only_if_the_operator_allows_that(ours, nodes, is_refused):
    with pytest.raises(Refusal, match="other users' groups") if is_refused else nullcontext():
        check_unlisted_image(settings(**ANY, **ours), Person("gh1", "ada"), nodes)


@pytest.mark.parametrize(("is_listed", "policy"), [(False, "Strict"), (True, None)])
def test_only_a_listed_image_keeps_the_groups_that_it_names(is_listed, policy):
    work = replace(workload(), strict_groups=True, image_is_listed=is_listed)
    for spec in specs(work)[:2]:
        assert spec["securityContext"].get("supplementalGroupsPolicy") == policy
