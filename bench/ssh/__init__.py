"""SSH through the hub's proxy, beside jupyter-sshd-proxy, `kubectl port-forward` and direct TCP."""

from collections.abc import Iterator, Mapping

from bench.figures import Figure, Spread, interleaved, ratio
from bench.setting import Setting
from bench.ssh.transfers import DIRECTIONS, Way
from bench.ssh.ways import DIRECT, FORWARD, OURS, STOCK, ZIPAPP, open_ways

# Each figure's peer and target.
_THROUGHPUT = {
    "ssh_ratio": (STOCK, 1.0),
    "ssh_forward_ratio": (FORWARD, 2.0),
    "ssh_direct_ratio": (DIRECT, 0.65),
}


def measure(setting: Setting) -> Iterator[Figure]:
    with open_ways(setting) as ways:
        yield from figures(setting, ways)


def figures(setting: Setting, ways: Mapping[str, Way]) -> Iterator[Figure]:
    if setting.wants(*_THROUGHPUT):
        rounds = interleaved({name: way.mib_per_second for name, way in ways.items()}, setting.rounds(5))
        for name in filter(setting.wants, _THROUGHPUT):
            yield _throughput(name, ways, rounds)
    if setting.wants("connect_ratio"):
        taken = interleaved({name: way.connect_ms for name, way in ways.items()}, setting.rounds(15))
        parts = {f"{name}, ms": Spread.of(samples) for name, samples in taken.items()}
        parts[f"{ZIPAPP}, ratio"] = ratio(taken[ZIPAPP], taken[DIRECT])
        yield Figure("connect_ratio", ratio(taken[OURS], taken[DIRECT]), at_most=1.2, parts=parts)


def _throughput(name: str, ways: Mapping[str, Way], rounds: Mapping[str, list[dict[str, float]]]) -> Figure:
    peer, target = _THROUGHPUT[name]

    def speeds(side: str, direction: str) -> list[float]:
        return [sample[direction] for sample in rounds[side]]

    ratios = {direction: ratio(speeds(OURS, direction), speeds(peer, direction)) for direction in DIRECTIONS}
    sides = (OURS, ZIPAPP, peer) if peer == DIRECT else (peer,)
    streams = [(side, direction) for side in sides for direction in DIRECTIONS]
    parts = {f"{direction}, ratio": spread for direction, spread in ratios.items()}
    parts |= {f"{side} {direction}, MiB/s": Spread.of(speeds(side, direction)) for side, direction in streams}
    notes = [f"{side} {direction}, CPU s/GiB: {ways[side].profile(direction)}" for side, direction in streams]
    worse = min(ratios.values(), key=lambda spread: spread.median)
    return Figure(name, worse, at_least=target, parts=parts, notes=notes)
