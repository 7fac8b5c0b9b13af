"""Notices to users, and text that is safe to show in them."""

from dataclasses import dataclass
from datetime import datetime

LEASE_ENDING = "lease_ending"
IDLE_WARNING = "idle_warning"
LONGEST_MESSAGE = 2000


@dataclass(frozen=True, slots=True)
class Draft:
    """A notice to a user that has not been sent yet."""

    owner: str
    kind: str
    message: str
    pod: str | None = None
    job: str | None = None
    once: str | None = None
    """Of the notices that share this, only the first is sent."""
    matters_until: datetime | None = None
    """It is not pruned before this."""


def plain(text: str, longest: int = LONGEST_MESSAGE) -> str:
    """The text as one short line, with nothing that a terminal would act on."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: 2 * longest]).split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def slack_line(user: str, draft: Draft) -> str:
    """A notice as one line for Slack, escaped so that it holds no mention or link."""
    about = f", pod {draft.pod}" if draft.pod else f", job {draft.job}" if draft.job else ""
    line = f"{plain(user + about)}: {plain(draft.message)}"
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
