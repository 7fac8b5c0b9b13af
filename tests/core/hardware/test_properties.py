"""The queue's promises hold on random clusters with domains and profiling nodes."""

from contextlib import suppress
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.profiling import DEDICATED, is_dedicated
from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.queue.timelines.timeline import earliest_for_all
from tests.core.hardware.values import BLOCK, TOGETHER, machine, with_fabric
from tests.core.queue.test_properties import CLASSES, GROUPS, events, plain, play, seeded
from tests.core.queue.world import GRACE, World

profiling = st.fixed_dictionaries(plain | {"node_selector": st.just(DEDICATED), "nodes": st.integers(1, 2)})
histories = st.lists(
    st.one_of(events, events, st.tuples(st.just("submit"), profiling)), min_size=15, max_size=30
)


@st.composite
def worlds(draw):
    kinds = st.tuples(st.sampled_from(["a", "a", "b", "b", None]), st.sampled_from([False, False, True]))
    drawn = draw(st.lists(kinds, min_size=4, max_size=7))
    nodes = [machine(f"n{i}", block, dedicated=kept) for i, (block, kept) in enumerate(drawn)]
    return World(*nodes, groups=GROUPS, queue=CLASSES, **with_fabric(TOGETHER))


@settings(seeded, max_examples=25)
@given(worlds(), histories)
def test_all_that_is_accepted_starts_in_one_domain_and_as_promised(world, history):
    nodes, promised = {node.name: node for node in world.nodes}, {}

    def check():
        for run in world.running.values():
            its = [nodes[name] for name in set(run.allocation.nodes)]
            assert len(its) == run.item.request.nodes
            assert len(its) == 1 or len({node.labels[BLOCK] for node in its}) == 1
            assert all(node.matches_labels(run.item.request.node_selector) for node in its)
        for key, placement in world.plan.placements.items():
            if placement.reservation:
                promised[key] = min(placement.start, promised.get(key, NEVER))

    play(world, history, check)
    assert not world.waiting
    assert all(world.started[key] <= start + GRACE * len(world.preempted) for key, start in promised.items())


@seeded
@given(
    worlds(),
    st.lists(st.fixed_dictionaries(plain), max_size=14),
    st.fixed_dictionaries(plain),
    st.integers(1, 3),
)
def test_no_other_nodes_would_be_sooner_or_would_spare_all_profiling_nodes(world, before, asked, size):
    for request in before:
        world.submit(**request)
    world.step()
    with suppress(Refusal):
        item = world.waiting[world.submit(**asked, nodes=size)]
        free_capacity, request = FreeCapacity(world.cluster_state()), item.request
        slot = free_capacity.find(item, world.now, request.span)
        choices = [
            (
                earliest_for_all(
                    free_capacity.physical_needs(request, [n.name for n in each]), world.now, request.span
                ),
                each,
            )
            for each in combinations(world.nodes, size)
            if len({node.labels.get(BLOCK, node.name) for node in each}) == 1
        ]
        assert slot.start == min(start for start, _ in choices)
        if any(start == slot.start and not any(map(is_dedicated, each)) for start, each in choices):
            assert not any(is_dedicated(node) for node in world.nodes if node.name in slot.nodes)
