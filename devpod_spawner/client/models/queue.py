"""A waiting request's place in the queue."""

from datetime import datetime, timezone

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
        """Say when it will start. There is no countdown, so the text seldom changes."""
        if self.booked_for:
            return f"Booked for {formats.local_time(self.booked_for)}."
        position = f"Position {self.position} in the queue. " if self.position else ""
        if not self.estimated_start:
            return f"{position}Estimated start: unknown."
        if likely := self._likely_times():
            soonest, until, latest = likely
            held = " That time is held." * self.held
            return f"{position}Starts likely {soonest} to {until}, by {latest} at the latest.{held}"
        return f"{position}{'Held' if self.held else 'Estimated'} start: {formats.local_time(self.estimated_start)}."

    def _likely_times(self) -> tuple[str, str, str] | None:
        """The ends of the likely range, and the latest start. A date is given only where it changes."""
        if not (self.likely_from and self.likely_until and self.latest_start):
            return None
        return (
            formats.time_after(datetime.now(timezone.utc), self.likely_from),
            formats.time_after(self.likely_from, self.likely_until),
            formats.time_after(self.likely_until, self.latest_start, zone=True),
        )

    def cells(self) -> dict[str, str]:
        start = self.booked_for or self.estimated_start
        place = ", ".join([str(self.position)] * bool(self.position) + ["held"] * self.held)
        likely = self._likely_times()
        starts = (
            "likely {} to {}, by {}".format(*likely) if likely else formats.short_time(start) or "unknown"
        )
        return {
            "Place": "booked" if self.booked_for else place,
            "Starts": starts,
        }
