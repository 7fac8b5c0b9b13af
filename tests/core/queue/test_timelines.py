"""The plan's quick ways of looking things up agree with counting second by second."""

import random
from collections import Counter

import pytest

from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.timelines.openings import Openings
from devpod_spawner.core.queue.timelines.timeline import NodeTimeline, Packing, Timeline

SIZE = {"gpu": 8, "memory": 2**63 - 1, "cpu": 96_000}
END = 100


def some(chance):
    chosen = chance.sample(list(SIZE), chance.randint(1, len(SIZE)))
    return {resource: SIZE[resource] * chance.randint(0, 6) // 8 for resource in chosen}


def used_node(chance, packing):
    """It may be overdrawn, as a node is that has lost a GPU."""
    timeline, used = NodeTimeline(packing.pack(SIZE)), [Counter() for _ in range(END)]
    for _ in range(chance.randrange(10)):
        begin, length, taken = chance.randrange(40), chance.randrange(20), some(chance)
        timeline.take(begin, begin + length, packing.pack(taken))
        for second in used[begin : begin + length]:
            second.update(taken)
    return timeline, used


@pytest.mark.parametrize("seed", range(20))
def test_a_node_is_short_only_of_what_is_asked_for(seed):
    chance, packing = random.Random(seed), Packing()
    timeline, used = used_node(chance, packing)
    for _ in range(20):
        asked, start, span = some(chance), chance.randrange(40), chance.randint(1, 20)
        fits = [all(its[r] + n <= SIZE[r] for r, n in asked.items() if n) for its in used]
        expected = next(second for second in range(start, END) if all(fits[second : second + span]))
        assert timeline.earliest(start, span, packing.pack(asked)) == expected
        short = (second for second in range(start, END) if not fits[second])
        assert timeline.free_until(start, packing.pack(asked)) == next(short, NEVER)


@pytest.mark.parametrize("seed", range(10))
def test_openings_list_each_host_once_and_never_later_than_it_is_free(seed):
    chance, packing = random.Random(seed), Packing()
    amount = packing.pack(some(chance) | {"gpu": 4})
    openings, hosts = Openings(0, packing.reader("gpu")), {}
    for name in "abcdefabc":
        hosts[name], _ = used_node(chance, packing)
        openings.update(name, hosts[name], amount, is_to_come=False)
    for span in (1, 3, 8, 21, NEVER):
        listed = list(openings.soonest_first(span))
        assert listed == sorted(listed)
        assert sorted(each[4] for each in listed) == sorted(hosts)
        assert all(each[0] <= hosts[each[4]].earliest(0, span, amount) for each in listed)
        by_then = [each for each in listed if each[0] <= 30]
        assert list(openings.latest_first(span, 30)) == sorted(by_then, key=lambda each: -each[0])


@pytest.mark.parametrize("seed", range(5))
def test_a_long_timeline_finds_room_that_was_given_back(seed):
    chance, timeline, free, taken = random.Random(seed), Timeline(4), [4] * 600, []
    for _ in range(100):
        span, amount = chance.choice([(3, 1), (5, 3)])
        start = timeline.earliest(0, span, amount)
        assert start == next(second for second in range(600) if min(free[second : second + span]) >= amount)
        if taken and chance.random() < 0.2:
            start, span, amount = taken.pop(chance.randrange(len(taken)))
            amount = -amount
        else:
            taken.append((start, span, amount))
        timeline.take(start, start + span, amount)
        free[start : start + span] = [each - amount for each in free[start : start + span]]
