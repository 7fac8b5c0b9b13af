"""Which old jobs' rows may go. Jobs that name one another go together, so that none is left with a gap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from devpod_spawner.core import names

_NAMING_ONE = ("pipeline", "rerun_of", "output_id")
_NAMING_MANY = ("after", "after_any", "step_ids", "kept_trials")


class Linked(NamedTuple):
    """A job's row, and the jobs that it names."""

    id: str
    is_old: bool
    others: tuple[str, ...]


def named_by(job_id: str, facts: Mapping[str, Any]) -> tuple[str, ...]:
    """The jobs that this one's stored `JobFacts` name, and the one whose trial or preparation it is."""
    found = [names.sweep_of(job_id), *map(facts.get, _NAMING_ONE), *facts.get("upstream", {}).values()]
    return (*filter(None, found), *(each for key in _NAMING_MANY for each in facts.get(key, ())))


def old_families(jobs: Iterable[Linked]) -> list[list[str]]:
    """The sets of jobs that are linked, however loosely, and of which every one is old."""
    neighbours, is_old = defaultdict[str, list[str]](list), {}
    for job in jobs:
        is_old[job.id] = job.is_old
        for other in job.others:
            neighbours[job.id].append(other)
            neighbours[other].append(job.id)
    families, seen = [], set()
    for first in (each for each, old in is_old.items() if old and each not in seen):
        family = [first]
        seen.add(first)
        for member in family:  # which grows meanwhile
            family += (new := set(neighbours[member]) - seen)
            seen |= new
        if all(is_old.get(member, True) for member in family):
            families.append([member for member in family if member in is_old])
    return families
