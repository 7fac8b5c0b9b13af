"""The stored maintenance and reservations, as the plan and the loop read them."""

from datetime import datetime

from devpod_spawner.control.operator_records import OperatorRecords
from devpod_spawner.core.queue.windows import GroupReservation, Maintenance, Window, Windows


class StoredWindows:
    """Both kinds of window, with one index of them that lasts until one changes or ends."""

    def __init__(self, records: OperatorRecords) -> None:
        self._maintenance = records.of("maintenance", Maintenance)
        self._reservations = records.of("reservation", GroupReservation)
        self._current: Windows | None = None

    @property
    def all(self) -> list[Window]:
        """With those that have ended, until they are removed."""
        return [*self._maintenance.all.values(), *self._reservations.all.values()]

    def at(self, now: datetime) -> Windows:
        if self._current is None or self._current.first_end <= now.timestamp():
            self._current = Windows.of(self.all, now)
        return self._current

    async def put(self, window: Maintenance | GroupReservation) -> None:
        if isinstance(window, Maintenance):
            await self._maintenance.put(window.id, window)
        else:
            await self._reservations.put(window.id, window)
        self._current = None

    async def remove(self, window: Window) -> None:
        await (self._maintenance if isinstance(window, Maintenance) else self._reservations).remove(window.id)
        self._current = None
