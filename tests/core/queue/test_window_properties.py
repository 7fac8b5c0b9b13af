"""What maintenance and reservations promise, over random clusters and histories."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.errors import Refusal
from tests.core.queue.test_properties import GROUPS, histories, hours, play, seeded
from tests.core.queue.windows import close, own, reserve
from tests.core.queue.world import HOUR, World
from tests.core.values import B200, node

briefly = settings(seeded, max_examples=15)
NODES = ("n0", "n1", "n2")
OTHER = node("a", 8, B200)
some_nodes = st.lists(st.sampled_from(NODES), min_size=1, unique=True)


def on(world, names):
    return [run for run in world.running.values() if set(run.allocation.nodes) & set(names)]


@briefly
@given(histories, st.lists(st.tuples(some_nodes, hours, hours), min_size=1, max_size=3))
def test_nothing_runs_in_a_maintenance_and_only_borrowers_are_cut_short_by_one_known_ahead(history, wanted):
    world = World(8, 8, 4, OTHER, groups=GROUPS)
    windows = [close(world, *nodes, in_hours=ahead, hours=length) for nodes, ahead, length in wanted]

    def check():
        assert not any(on(world, each.nodes) for each in windows if each.is_on(world.now))
        assert all(world.running[k].allocation.preemptible for k in world.cut_short if k in world.running)

    play(world, history, check)
    assert not world.waiting


@briefly
@given(histories, st.lists(st.tuples(st.integers(1, 9), hours), min_size=1, max_size=3), st.integers(0, 30))
def test_every_student_of_every_class_that_was_accepted_starts_at_once(history, wanted, events_before):
    groups = {f"class{n}-{seat}-": [f"class{n}"] for n in range(3) for seat in range(9)}
    world, windows, arrived = World(8, 8, 4, OTHER, groups=GROUPS | groups), [], {}

    def come_to_class():
        for window in (each for each in windows if each.is_on(world.now) and each.id not in arrived):
            names = [f"{window.group}-{seat}-" for seat in range(window.gpus)]
            arrived[window.id] = [world.submit(name, 1, 8, kind="pod") for name in names]
            world.step()

    def lay_down():
        if not windows and len(world.started) + len(world.waiting) >= events_before // 3:
            for number, (gpus, ahead) in enumerate(wanted):
                with suppress(Refusal):
                    windows.append(reserve(world, f"class{number}", gpus, in_hours=ahead))
        come_to_class()

    for event in (*history, ("wait", 30)):
        with suppress(Refusal):
            world.submit(**event[1]) if event[0] == "submit" else None
        world.run_for(event[1] if event[0] == "wait" else 0, lay_down)
    world.run_for(30, come_to_class)
    for window in windows:
        # Borrowers in the way have their grace period.
        assert all(world.started[pod] <= window.since + HOUR / 60 for pod in arrived[window.id])


@briefly
@given(histories, st.sampled_from([0, 1, 8]), st.none() | hours)
def test_only_owners_and_borrowers_are_ever_on_owned_nodes(history, ahead, length):
    world = World(8, 8, 8, 8, OTHER, groups=GROUPS)
    window = own(world, "vision", "n0", in_hours=ahead, hours=length)

    def check():
        for run in on(world, window.nodes) if window.is_on(world.now) else ():
            assert run.allocation.preemptible or "vision" in GROUPS[run.item.owner]

    play(world, history, check)
    assert not world.waiting
