"""Notices that leave the hub: which of a user's targets get each, and the message that carries them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from devpod_spawner.core.api.results.notify import Occasion
from devpod_spawner.core.users.addresses import EMAIL
from devpod_spawner.core.users.notices import Draft, plain

POD_STARTED, POD_START_FAILED, NOT_SENT = "started", "start_failed", "not_sent"
USUAL_OCCASIONS: list[Occasion] = ["end", "pod"]
LONGEST_TITLE, LONGEST_BODY = 200, 1200
# Discord refuses more than 2,000 characters.
_LONGEST_CHAT_MESSAGE, _LONGEST_OTHER_MESSAGE = 1700, 50_000
_NOT_CHAT = (EMAIL, "json")


class Target(BaseModel):
    """A place where a user is told, as their Secret holds it."""

    address: str = Field(repr=False)
    service: str
    shown: str
    when: list[Occasion]
    added_at: datetime


@dataclass(frozen=True)
class Outgoing:
    """A notice for whichever of its owner's targets want it."""

    owner: str
    occasion: str
    title: str
    body: str
    page: str = ""
    """Where to read more, under the dashboard's address."""
    is_asked_for: bool = False
    """Its job named this occasion, so every target gets it."""

    def is_for(self, target: Target) -> bool:
        return self.is_asked_for or is_among(self.occasion, target.when)


def is_among(occasion: str, wanted: Sequence[str]) -> bool:
    """Whether someone who asked for `wanted` is told of this. A failure is an end too."""
    return occasion in wanted or (occasion == "fail" and "end" in wanted)


def outgoing_of(draft: Draft) -> list[Outgoing]:
    """What goes out for a notice on the dashboard. A sweep's trials would send hundreds, so theirs stay there."""
    if draft.kind == NOT_SENT or "-" in (draft.job or ""):
        return []
    turn = {POD_STARTED: "is running", POD_START_FAILED: "did not start"}.get(draft.kind)
    about = f"pod {draft.pod}" if draft.pod else f"job {draft.job}" if draft.job else "account"
    title = f"Pod {draft.pod} {turn}" if turn else f"A notice about your {about}"
    page = f"jobs/{draft.job}" if draft.job else ""
    body = plain(draft.message, LONGEST_BODY)
    return [Outgoing(draft.owner, "pod" if turn else "warning", plain(title, LONGEST_TITLE), body, page)]


class Message(NamedTuple):
    """One e-mail or post, and how many notices it carries."""

    title: str
    body: str
    carries: int


def message_of(waiting: Sequence[Outgoing], service: str, user: str, dashboard_url: str) -> Message:
    """One message with as many of the first notices as fit, so that a burst of them is no flood."""
    room = _LONGEST_OTHER_MESSAGE if service in _NOT_CHAT else _LONGEST_CHAT_MESSAGE
    bodies: list[str] = []
    for each in waiting:
        body = f"{each.body}\n{dashboard_url and dashboard_url + each.page}".strip()
        room -= len(each.title) + len(body) + 3
        if bodies and room < 0:
            break
        bodies.append(body)
    title, body = waiting[0].title, bodies[0]
    if len(bodies) > 1:
        title = f"{title}, and {len(bodies) - 1} more"
        body = "\n\n".join(f"{each.title}\n{text}" for each, text in zip(waiting, bodies, strict=False))
    # A channel may be shared, and anyone can add a colleague's address.
    body = f"{body}\n\nFor the hub's user {plain(user, 60)}."
    if service not in _NOT_CHAT:  # so that a job's name or error mentions nobody
        title, body = (text.replace("@", "@\u200b") for text in (title, body))
    return Message(title, body, len(bodies))
