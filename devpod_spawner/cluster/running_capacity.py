"""The cluster's capacity, brought up to date by what has changed since it was last asked for."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.objects import Load, Node
from devpod_spawner.core.settings.devpod import Settings


class RunningCapacity:
    """Keeps the loads of each pod or Job, and applies only those that changed to the last `Capacity`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._capacity = Capacity(settings, (), ())
        self._loads: dict[object, Sequence[Load]] = {}
        self._counted: dict[object, Sequence[Load]] = {}
        """What `_capacity` has for each source that has changed since."""
        self._nodes_version = -1

    def set_loads(self, source: object, loads: Sequence[Load]) -> None:
        if loads != (before := self._loads.get(source, [])):
            self._counted.setdefault(source, before)
            self._loads[source] = loads
            if not loads:
                del self._loads[source]

    def now(self, nodes: Collection[Node], nodes_version: int, quotas: Iterable[Quota]) -> Capacity:
        quotas, has_new_nodes = list(quotas), nodes_version != self._nodes_version
        if self._counted or has_new_nodes or quotas != self._capacity.quotas:
            self._capacity = self._capacity.changed(
                self._settings,
                nodes if has_new_nodes else None,
                chain.from_iterable(self._loads.values()),
                quotas,
                gone=[load for loads in self._counted.values() for load in loads],
                new=[load for source in self._counted for load in self._loads.get(source, ())],
            )
            self._counted, self._nodes_version = {}, nodes_version
        return self._capacity
