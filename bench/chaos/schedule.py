"""Which faults come when. A round has lanes that run side by side, and in each lane one fault follows another."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

# The seconds of all the pauses in each lane, and how often each kind comes in it.
_LANES: Sequence[tuple[int, Mapping[str, int]]] = (
    (45, {"hub_killed": 3, "proxy_restarted": 12}),
    (45, {"api_429": 15, "api_500": 15}),
    (60, {"watches_expired": 28}),
    (30, {"watches_stalled": 13}),
    (65, {"pod_deleted": 11, "sidecar_killed": 36}),
    (35, {"github_away": 20}),
    (35, {"database_full": 12, "database_unavailable": 3, "hub_database_lost": 1}),
    (5, {"services_refused": 2}),
    (20, {"api_server_restarted": 1, "node_lost": 1}),
)
KINDS = tuple(kind for _, lane in _LANES for kind in lane)
_LONGEST_PAUSE = 12


class Planned(NamedTuple):
    """One fault in a lane, and the pause before it."""

    pause: float
    kind: str
    seed: int


Round = Sequence[Sequence[Planned]]


def full_rounds(seed: int, count: int, without: Collection[str] = ()) -> list[Round]:
    chance = random.Random(seed)
    return [
        [
            [each for each in _lane([*Counter(kinds).elements()], pauses, chance) if each.kind not in without]
            for pauses, kinds in _LANES
        ]
        for _ in range(count)
    ]


def each_kind_once(seed: int) -> Round:
    chance = random.Random(seed)
    return [_lane(list(kinds), pauses, chance) for pauses, kinds in _LANES]


def _lane(kinds: list[str], pauses: int, chance: random.Random) -> list[Planned]:
    longest = min(2 * pauses / len(kinds), _LONGEST_PAUSE)
    order = chance.sample(kinds, len(kinds))
    return [Planned(chance.uniform(0, longest), kind, chance.getrandbits(32)) for kind in order]
