"""What would change or break if a z2jh release moved over, from its Helm values alone."""

from collections.abc import Iterator, Sequence

from ...models.doctor import Finding
from . import hub_checks, pod_checks, storage_checks
from .move import Move
from .values import read_values


def check_values(files: Sequence[str]) -> Iterator[Finding]:
    """Check Helm values files. The findings name keys, paths, claims and profiles, and no other value."""
    move = Move.of([read_values(file) for file in files])
    for check in (hub_checks.check, storage_checks.check, pod_checks.check):
        yield from check(move)
