"""What `devpodctl doctor` finds."""

from ...core.api.results import doctor as doctor_results
from ..records import Record


class Finding(Record, doctor_results.Finding):
    """One result of a check by the doctor."""

    def cells(self) -> dict[str, str]:
        return {"Status": self.status, "Check": self.check, "Finding": self.message, "Fix": self.fix or ""}
