"""How a copy stands, going by its pod. Only a pod that says it has verified the copy makes it whole."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import BaseModel, Field, ValidationError

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_termination
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, claims_of, created_at, has_ended, is_terminating, labels_of
from devpod_spawner.core.pods.diagnosis import explain_ending
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.storage.records import CopyState, note_of
from devpod_spawner.core.users.notices import plain

COPY_FAILED = "disk_copy_failed"
MOST_ATTEMPTS = 3

_TIMEOUT_FOR_A_NODE = timedelta(minutes=10)


class Report(BaseModel):
    """The last message of a copy's pod."""

    checksum: str = Field(pattern=r"^[0-9a-f]{64}$")
    used_bytes: int = Field(ge=0, lt=2**53)


def failed(state: CopyState, why: str) -> CopyState:
    return state.model_copy(update={"failure": plain(why, 600)})


def report_of(pod: Obj) -> Report | None:
    try:
        return Report.model_validate_json(main_termination(pod).get("message", ""))
    except ValidationError:
        return None


def after_attempt(state: CopyState, pod: Obj | None) -> CopyState:
    """A copy's state once its `pod` has ended or is gone. If it is unchanged, another attempt follows."""
    cause = "Its pod was deleted."
    if pod and pod["status"]["phase"] == "Succeeded":
        report = report_of(pod)
        if report and state.expected_checksum not in (None, report.checksum):
            return failed(
                state,
                f"The files of {state.source} have changed since it was taken: its checksum differs.",
            )
        if report or not state.from_claim:
            return state.model_copy(update={"is_verified": True, "checksum": report and report.checksum})
        cause = "Its pod gave no checksum."
    elif pod:
        ending = explain_ending(pod)
        if ending.reason == "cannot_start":
            return failed(state, ending.message)
        if ending.reason == "out_of_memory":
            return failed(state, "The disk has more folders or hard links than the copy has memory for.")
        cause = ending.message
    if state.attempts < MOST_ATTEMPTS:
        return state
    return failed(state, f"It was cut short {MOST_ATTEMPTS} times. {cause}")


def why_it_cannot_start(pod: Obj, start: Progress | Refusal, now: datetime) -> str | None:
    if isinstance(start, Progress) or has_ended(pod) or is_terminating(pod):
        return None
    if start.reason in ("unschedulable", "cannot_grow") and now - created_at(pod) < _TIMEOUT_FOR_A_NODE:
        return None
    return f"The pod that makes the copy did not start. {start.message}"


def with_wait(message: str | None, start: Progress | Refusal) -> str | None:
    """A copy's message, with what its pod waits for until that runs."""
    is_waiting = isinstance(start, Refusal) or start.stage != "jupyter"
    return f"{message}. {start.message}" if is_waiting else message


def why_to_give_up(
    claim: Obj, state: CopyState, dev_pods: Iterable[Obj], limit: timedelta, now: datetime
) -> str | None:
    if now - created_at(claim) > limit:
        return f"It took longer than {format_duration(limit)}."
    if (note := note_of(claim)) and note.origin == "stop":
        begun = created_at(claim)
        if any(state.from_claim in claims_of(pod["spec"]) and created_at(pod) >= begun for pod in dev_pods):
            return "A pod was started with the disk before the copy was complete."
    return None


def subject(claim: Obj, state: CopyState) -> str:
    if note := note_of(claim):
        return f"The snapshot {note.name} of the disk {note.disk}"
    if state.kept:
        return f"The restore of {state.source} onto the disk {state.kept.disk}, which is as it was,"
    return f"The copy of {state.source} to the disk {labels_of(claim)[names.DISK]}"
