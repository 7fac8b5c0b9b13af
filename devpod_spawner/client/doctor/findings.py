"""Making the findings of this machine's checks, in the form that the hub's have."""

from dataclasses import dataclass

from ..errors import DevPodError
from ..models.doctor import Finding


@dataclass(frozen=True)
class Check:
    """Makes the findings of one named check."""

    name: str

    def ok(self, message: str) -> Finding:
        return self._finding("ok", "ok", message, None)

    def skipped(self, reason: str, message: str, fix: str) -> Finding:
        return self._finding("skipped", reason, message, fix)

    def warning(self, reason: str, message: str, fix: str) -> Finding:
        return self._finding("warning", reason, message, fix)

    def fault(self, reason: str, message: str, fix: str) -> Finding:
        return self._finding("fault", reason, message, fix)

    def needs(self, what: str) -> Finding:
        return self.skipped("no_facts", f"Not checked without {what}.", "Repair that, then run this again.")

    def failed(self, error: DevPodError, usual_fix: str) -> Finding:
        cause, advice = cause_and_advice(error)
        return self.fault(error.reason, cause, advice or usual_fix)

    def _finding(self, status: str, reason: str, message: str, fix: str | None) -> Finding:
        fields = {"check": self.name, "status": status, "reason": reason, "message": message, "fix": fix}
        return Finding.from_json(fields)


def cause_and_advice(error: DevPodError) -> tuple[str, str]:
    """Split an error into its first sentence, which is the cause, and the rest, which is the next step."""
    cause, stop, advice = " ".join(error.message.split()).partition(". ")
    return cause + stop.strip(), advice
