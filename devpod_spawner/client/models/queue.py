"""A waiting request's place in the queue."""

from ...core.api import results
from .. import formats
from ..records import Record

NO_PLACE = {"Place": "", "Starts": ""}


def note(reason: str | None, message: str | None) -> str:
    """Say why it waits or stopped. A booking needs no note, since its place says `booked`."""
    return "" if reason == "booked" else formats.with_local_times(message or "")


class Place(Record, results.Place):
    """A waiting request's place in the queue."""

    def outlook(self) -> str:
        """Say when it will start. There is no countdown, so the text changes only when the place does."""
        if self.booked_for:
            return f"Booked for {formats.local_time(self.booked_for)}."
        position = f"Position {self.position} in the queue. " if self.position else ""
        if not self.estimated_start:
            return f"{position}Estimated start: unknown."
        return f"{position}{'Held' if self.held else 'Estimated'} start: {formats.local_time(self.estimated_start)}."

    def cells(self) -> dict[str, str]:
        start = self.booked_for or self.estimated_start
        place = ", ".join([str(self.position)] * bool(self.position) + ["held"] * self.held)
        return {
            "Place": "booked" if self.booked_for else place,
            "Starts": formats.short_time(start) or "unknown",
        }
