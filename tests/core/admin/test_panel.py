"""The admin panel's table, map and timeline."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from devpod_spawner.core.admin.node_map import NodeMap
from devpod_spawner.core.admin.rights import Reach, Rights
from devpod_spawner.core.admin.table import Row, in_order, work_page
from devpod_spawner.core.admin.timeline import timeline
from devpod_spawner.core.api.encoding import field_names
from devpod_spawner.core.api.requests.admin import ListNodes, ListWork, ReadTimeline
from devpod_spawner.core.api.results import Activity, Waiting
from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.users.people import Person
from tests.core.queue.askers import offers
from tests.core.values import NOON, load, node, settings

HOUR = timedelta(hours=1)
ALL, VISION = Reach(everyone=True), Reach(groups=frozenset({"vision"}))
ADMIN, LEAD = Rights("root", ALL, ALL), Rights("lead", VISION, VISION)
GROUPS = {"ada": "vision", "Bob": "speech", "cy": "vision"}


def row(owner, name, gpus=1, *, on="a", kind="pod", state=None, idle=0, use=None, left=None):
    allocation = Allocation(
        key=f"{owner}-{name}",
        kind=kind,
        owner=owner,
        name=name,
        gpu_type="h100" if gpus else None,
        gpus=gpus,
        nodes=(on,),
        started_at=NOON,
        expires_at=NOON + left * HOUR if left else None,
        grace=HOUR,
        preemptible=False,
        stopping=False,
        pods=[{"status": {"phase": "Running"}}],
    )
    since = NOON - idle * HOUR if state == "idle" else None
    activity = state and Activity(state=state, detail="", idle_since=since, gpu_percent=use)
    return Row(allocation, Person(owner, owner, frozenset({GROUPS[owner]})), activity)


def partly(kind, /, **values):
    return kind(**dict.fromkeys(field_names(kind)) | values)


def request(name, *, starts=None, booked=None, held=False):
    return partly(
        Waiting,
        id=name,
        kind="job",
        name="a private name",
        owner="ada",
        gpu_type="h100",
        gpus=8,
        nodes=2,
        held=held,
        duration_seconds=3600,
        estimated_start=starts and NOON + starts * HOUR,
        booked_for=booked and NOON + booked * HOUR,
    )


ROWS = in_order(
    [
        row("ada", "default", 4, state="idle", idle=3, use=0, left=5),
        row("Bob", "default", 2, state="active", use=90, left=1),
        row("cy", "j1", 1, on="b", kind="job", state="idle", idle=1, use=2, left=9),
        row("cy", "notes", 0, on="b", state="unknown"),
    ]
)


def ids(rights=ADMIN, **wanted):
    return [work.id for work in work_page(ROWS, ListWork(**wanted), rights).items]


def test_what_is_not_known_sorts_last_in_either_direction():
    assert ids(sort="idle") == ["ada/default", "j1", "Bob/default", "cy/notes"]
    assert ids(sort="idle", descending=False) == ["Bob/default", "j1", "ada/default", "cy/notes"]
    assert ids(sort="use", descending=False) == ["ada/default", "j1", "Bob/default", "cy/notes"]
    assert ids(sort="left") == ["j1", "ada/default", "Bob/default", "cy/notes"]


def test_filters_combine_and_stay_within_the_callers_reach():
    assert ids(search=" bOB ") == ["Bob/default"]
    assert ids(search="ada/def") == ids(search="default ada") == ["ada/default"]
    assert ids(activity="idle", kind="job") == ["j1"]
    assert ids(gpu_type="CPU") == ids(activity="unknown") == ["cy/notes"]
    assert ids(LEAD) == ["ada/default", "j1", "cy/notes"]
    assert work_page(ROWS, ListWork(search="bob"), LEAD).total == 0


@trials(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(sorted(GROUPS)), st.integers(0, 2), st.sampled_from([None, "idle", "active"])
        ),
        max_size=20,
    ),
    st.sampled_from(get_args(ListWork.model_fields["sort"].annotation)),
    st.booleans(),
    st.randoms(),
)
def test_pages_show_each_row_in_reach_once_whatever_order_the_cache_has(made, sort, descending, chance):
    rows = [row(owner, f"p{n}", gpus, state=state, left=gpus) for n, (owner, gpus, state) in enumerate(made)]
    seen = []
    for offset in range(0, len(rows), 3):
        chance.shuffle(rows)
        wanted = ListWork(sort=sort, descending=descending, offset=offset, limit=3)
        seen += [work.id for work in work_page(in_order(rows), wanted, LEAD).items]
    assert Counter(seen) == Counter(each.id for each in rows if each.person.name != "Bob")


def node_map():
    ours = [
        replace(load(r.allocation.nodes[0], r.allocation.gpus), allocation=r.allocation.key) for r in ROWS
    ]
    nodes = [node("a"), node("b"), node("c", unschedulable=True)]
    return NodeMap(Capacity(settings(), nodes, [*ours, load("b", 2), load("b", 1), load("a")]), Constraints())


def seats(see, **wanted):
    page = node_map().page({each.allocation.key: each for each in ROWS}, ListNodes(**wanted), see)
    return {each.name: [(seat.kind, seat.owner, seat.gpus) for seat in each.seats] for each in page.items}


def test_the_map_names_only_those_in_reach_and_a_search_does_not_give_the_others_away():
    assert seats(VISION) == {
        "a": [("pod", "ada", 4), ("hidden", None, 2)],
        "b": [("job", "cy", 1), ("foreign", None, 3)],
        "c": [],
    }
    assert list(seats(ALL, search="bob")) == ["a"]
    assert seats(VISION, search="bob") == {}
    assert list(seats(ALL, offset=1, limit=1)) == ["b"]


def test_totals_count_no_free_gpu_on_a_node_out_of_service():
    (totals,) = node_map().totals(ROWS, {"h100": 4, None: 1})
    expected = {"total": 24, "held": 7, "idle": 5, "unknown": 0, "foreign": 3, "free": 6, "waiting": 4}
    assert {name: getattr(totals, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("traits", "loads", "quotas", "free"),
    [
        ({}, [load("a", memory=850 * 2**30)], [], 9),
        ({}, [load("a", 1, cpu=95_000)], [], 8),
        ({"taints": [{"key": "repair", "effect": "NoSchedule"}]}, [], [], 8),
        ({"taints": [{"key": "ours", "effect": "NoSchedule"}]}, [], [], 16),
        ({}, [], [Quota("lab", "nvidia.com/gpu", 4, 1)], 3),
    ],
)
def test_admins_and_users_get_one_count_of_free_gpus(traits, loads, quotas, free):
    capacity = Capacity(settings(), [node("a", **traits), node("b")], loads, quotas)
    constraints = Constraints([{"key": "ours", "operator": "Exists"}])
    nodes = NodeMap(capacity, constraints)
    (totals,), (offer,) = nodes.totals([], {}), offers(capacity, constraints)
    assert totals.free == offer.free == free
    assert totals.free + totals.unavailable + totals.foreign == totals.total
    assert quotas or sum(row.free for row in nodes.page({}, ListNodes(), ALL).items) == free


def test_the_timeline_has_what_holds_gpus_then_what_comes_within_its_hours():
    queue = [
        request("h", starts=1, held=True),
        request("u"),
        request("b", booked=20),
        request("far", booked=99),
    ]
    bars = timeline(ROWS, queue, ReadTimeline(), NOON).bars
    assert [(bar.kind, bar.owner, bar.name) for bar in bars] == [
        ("lease", "Bob", "default"),
        ("lease", "ada", "default"),
        ("job", "cy", "j1"),
        ("booking", "ada", "b"),
        ("held", "ada", "h"),
        ("waiting", "ada", "u"),
    ]
    assert [(bar.gpus, bar.start, bar.end) for bar in bars[-2:]] == [
        (16, NOON + HOUR, NOON + 2 * HOUR),
        (16, None, None),
    ]


def test_a_full_timeline_keeps_some_of_each_kind():
    rows = [row("ada", f"p{number}") for number in range(50)]
    queue = [request("b", booked=1), *(request(f"w{number}") for number in range(50))]
    shown = timeline(rows, queue, ReadTimeline(limit=11), NOON)
    assert (shown.total, Counter(bar.kind for bar in shown.bars)) == (
        101,
        {"lease": 5, "booking": 1, "waiting": 5},
    )
