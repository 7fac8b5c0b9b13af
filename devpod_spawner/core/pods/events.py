"""Kubernetes events: what they say, and for how long they have been saying it."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from devpod_spawner.core.objects import Obj, moment

# Whoever still has a complaint repeats it at least every five minutes.
_OUTDATED_AFTER = timedelta(minutes=6)
_NOISE = re.compile(
    r'rpc error: code = \w+ desc = |failed to (pull and unpack image|resolve reference) "\S+": '
)


def latest(events: Sequence[Obj], *reasons: str) -> Obj:
    """The last of these events, which are oldest first, that has one of the reasons. Empty if none has."""
    return next((event for event in reversed(events) if event.get("reason") in reasons), {})


def detail(source: Obj) -> str:
    """The message of an event, a condition or a container's state, fit to stand in one of ours."""
    text = " ".join(_NOISE.sub("", source.get("message", "no detail given")).split()).rstrip(".")
    return text if len(text) <= 400 else f"{text[:150]} … {text[-240:]}"


def first_seen(event: Obj) -> datetime | None:
    return moment(event.get("firstTimestamp") or event.get("eventTime") or event.get("lastTimestamp"))


def last_seen(event: Obj) -> datetime | None:
    repeated = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp")
    return moment(repeated) or first_seen(event)


def is_recent(event: Obj, now: datetime) -> bool:
    return now - (last_seen(event) or now) < _OUTDATED_AFTER
