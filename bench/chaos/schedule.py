"""Which faults come when. A round has lanes that run side by side, and in each lane one fault follows another."""

import random
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

# How often each kind comes in a round.
_LANES: Sequence[Mapping[str, int]] = (
    {"hub_killed": 2, "proxy_restarted": 2},
    {"api_429": 6, "api_500": 6, "watches_expired": 5, "watches_stalled": 3},
    {"pod_deleted": 4, "sidecar_killed": 5},
    {"github_away": 4, "database_full": 3, "database_unavailable": 1},
)
# These take most of a round, so they take turns.
_SLOW = ("api_server_restarted", "node_lost")
KINDS = (*(kind for lane in _LANES for kind in lane), *_SLOW)
_SECONDS_OF_PAUSES_IN_A_LANE = 14


class Planned(NamedTuple):
    """One fault in a lane, and the pause before it."""

    pause: float
    kind: str
    seed: int


Round = Sequence[Sequence[Planned]]


def full_rounds(seed: int, count: int, without: Collection[str] = ()) -> list[Round]:
    chance = random.Random(seed)
    usual = [[kind for kind, times in lane.items() for _ in range(times)] for lane in _LANES]
    return [
        [
            [each for each in _lane(kinds, chance) if each.kind not in without]
            for kinds in (*usual, [_SLOW[number % len(_SLOW)]])
        ]
        for number in range(count)
    ]


def each_kind_once(seed: int) -> Round:
    chance = random.Random(seed)
    # In this order, Kubernetes' controllers get over the first while the second lasts.
    slow = [Planned(0, kind, chance.getrandbits(32)) for kind in _SLOW]
    return [*(_lane(list(kinds), chance) for kinds in _LANES), slow]


def _lane(kinds: list[str], chance: random.Random) -> list[Planned]:
    longest = min(2 * _SECONDS_OF_PAUSES_IN_A_LANE / len(kinds), 8)
    order = chance.sample(kinds, len(kinds))
    return [Planned(chance.uniform(0, longest), kind, chance.getrandbits(32)) for kind in order]
