"""Where a user is told of things."""

from ...core.api.results import notify as results
from ..records import Record


class NotifyService(Record, results.NotifyService):
    """A kind of address that the hub may send to."""

    def cells(self) -> dict[str, str]:
        return {"Service": self.title, "Address": self.example}


class NotifyTarget(Record, results.NotifyTarget):
    """An e-mail address or a webhook. A URL is never shown again."""

    def cells(self) -> dict[str, str]:
        state = " ".join(filter(None, [f"{self.waiting} waiting." if self.waiting else "", self.problem]))
        return {"Name": self.name, "To": self.to, "When": ",".join(self.when) or "never", "Note": state}


class NotifyTest(Record, results.NotifyTest):
    """What came of a test notice."""
