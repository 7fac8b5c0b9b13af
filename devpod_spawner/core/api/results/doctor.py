"""What the doctor finds."""

from dataclasses import dataclass
from typing import Annotated, Literal

Status = Literal["ok", "skipped", "warning", "fault"]


@dataclass(kw_only=True)
class Finding:
    """One result of a check by the doctor."""

    check: Annotated[str, "Such as `rbac` or `storage`. A check can have several findings."]
    status: Annotated[Status, "A `fault` stops or endangers work. A `warning` limits it."]
    reason: Annotated[str, "A stable code, such as `untolerated_taint`."]
    message: str
    fix: Annotated[str | None, "What to do. Null only where the status is `ok`."]
