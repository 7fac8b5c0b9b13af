"""The errors that users are meant to read. Our code tells them apart by type, and API clients by `reason`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Refusal(Exception):
    """A request that is turned down: a stable `reason` for programs, and a `message` with the cause and next step."""

    def __init__(self, reason: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.field = field


class Transient(Refusal):
    """The cause may pass by itself, so the same request may work later."""


class Outage(Transient):
    """Kubernetes, the database or GitHub gave no usable answer. A write may even have been carried out."""


class _FixedReason(Refusal):
    """A refusal whose class sets `reason`."""

    def __init__(self, message: str) -> None:
        super().__init__(self.reason, message)


class TooManyRequests(_FixedReason, Transient):
    """A limit on how much may happen at once has been reached."""

    reason = "too_many_requests"


class StillStarting(_FixedReason, Transient):
    """The pod or job does not run yet."""

    reason = "pod_starting"


class StillStopping(_FixedReason, Transient):
    """The pod or job is stopping, and has not gone yet."""

    reason = "pod_stopping"


class PodExists(_FixedReason):
    """A dev pod of that name already waits, starts or runs."""

    reason = "pod_exists"


class DiskInUse(_FixedReason):
    """A pod, a job or a copy depends on the disk or snapshot."""

    reason = "disk_in_use"


class Queued(_FixedReason):
    """The dev pod waits in the queue. It is no failure."""

    reason = "queued"


class Cancelled(_FixedReason):
    """The dev pod was stopped before it had started. It is no failure."""

    reason = "cancelled"


def already_started(what: str) -> Refusal:
    """The refusal of a stop that was meant for a waiting request."""
    return Refusal(
        "already_started", f"{what} has started meanwhile, and was left running. To end it, stop it again."
    )


@contextmanager
def about(field: str) -> Iterator[None]:
    """Name the part of the request that a refusal from here is about, so that a client can find its line."""
    try:
        yield
    except Refusal as refusal:
        refusal.field = refusal.field or field
        raise


def quoted(text: str) -> str:
    """A user's text, fit to stand in a message or a log line."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def suggestion(typed: str, choices: Iterable[str]) -> str:
    close = get_close_matches(typed[:100], list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
