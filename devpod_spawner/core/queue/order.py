"""Who goes first: by an admin's move, then priority class, then fair share, then age."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from devpod_spawner.core.hardware.catalog import is_open_to
from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, Entry, as_seconds
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced

_HOUR = 3600


def in_order(entries: Iterable[Entry], situation: Situation, pause: Pause = no_pause) -> list[Entry]:
    """Fair share counts what a person has used, what they hold, and their requests ahead of this one."""
    queue = situation.settings.queue

    def rank(entry: Entry) -> tuple[bool, int, int]:
        chosen, person = queue.classes.get(entry.ask.priority or ""), situation.people.get(entry.owner)
        if chosen and person and not is_open_to(chosen.groups, person.groups):  # they have left it since
            chosen = None
        return entry.ask.preemptible, -entry.moved, -chosen.priority if chosen else 0

    def gpu_hours(gpus: int, seconds: float) -> float:
        return gpus * max(_HOUR, min(seconds, queue.half_life.total_seconds())) / _HOUR

    def share_of(owner: str, gpu_type: str | None) -> float:
        """In the line for work without GPUs, each such pod or job counts as one, so that a sweep lets others in."""
        least = 0 if gpu_type else 1
        standing = situation.standings.get(owner)
        held = (each for each in situation.holdings_by_owner.get(owner, ()) if not each.preemptible)
        return (standing.recent_gpu_hours if standing else 0) + sum(
            gpu_hours(
                each.charged_gpus or least,
                as_seconds(each.expires_at) - situation.now if each.expires_at else NEVER,
            )
            for each in held
            if not each.stopping
        )

    # A sweep takes turns with its owner's other requests.
    trials: Counter[str] = Counter()
    lines = defaultdict(list)
    for arrival, entry in enumerate(paced(sorted(entries, key=lambda each: each.queued_at), pause)):
        lines[entry.line].append((rank(entry), trials[entry.sweep or entry.id], arrival, entry))
        trials[entry.sweep or entry.id] += 1

    ranked = []
    for (owner, gpu_type), line in paced(lines.items(), pause):
        share = share_of(owner, gpu_type)
        for its_rank, _, arrival, entry in sorted(line):
            ranked.append((its_rank, share, arrival, entry))
            share += gpu_hours(entry.ask.charged_gpus or 1, entry.ask.seconds)
    return [entry for *_, entry in sorted(ranked)]
