"""What the hub asks a pod about its activity, and the notices that it leaves."""

import contextlib
import json
import time
from http import HTTPStatus
from typing import Any

from devpod_spawner.agent.common import marks, paths
from devpod_spawner.agent.common.announcements import Announcement, store_announcements
from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.notices import Notice, leave_notice, read_notices, remove_notice
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker
from devpod_spawner.agent.init.memory.kills import last_kill
from devpod_spawner.agent.jupyter.problem import read_problem
from devpod_spawner.agent.probe.disk_use import published_figures

MOST_NOTICE_BYTES = 64 * 1024
MOST_MESSAGE_CHARACTERS = 2000
# The hub waits a little longer.
PROGRAMS_TIMEOUT_SECONDS = 3.5


class ActivityEndpoints:
    """Serves `-/activity`, `-/programs` and `-/notice` to holders of a ticket. A PUT has all the announcements."""

    def __init__(self, tickets: TicketChecker) -> None:
        self._tickets = tickets

    def serve(self, exchange: Exchange) -> None:
        self._tickets.check(exchange.ticket, "activity", time.time())
        match exchange.method, exchange.operation:
            case "GET", ["activity"]:
                _answer_activity(exchange)
            case "GET", ["programs"]:
                _answer_json(exchange, _fresh_programs())
            case "POST" | "PUT", ["notice"]:
                fields = _read_json(exchange)
                try:
                    if exchange.method == "PUT":
                        store_announcements(_announcements(fields))
                    else:
                        leave_notice(_notice(fields))
                except OSError as error:
                    message = f"The notice cannot be stored: {error.strerror}."
                    raise Refusal(HTTPStatus.INSUFFICIENT_STORAGE, message) from error
                exchange.answer(HTTPStatus.OK, "It will be shown.")
            case "DELETE", ["notice"]:
                for notice in read_notices():
                    if notice.keep:
                        remove_notice(notice)
                exchange.answer(HTTPStatus.OK, "Nothing asks to be kept any more.")
            case _:
                raise Refusal(
                    HTTPStatus.METHOD_NOT_ALLOWED, "GET the activity, or POST, PUT or DELETE notices."
                )


def _answer_activity(exchange: Exchange) -> None:
    try:
        sample = json.loads(paths.SAMPLE.read_bytes())
        # Containers of one pod share the monotonic clock.
        age = max(0, time.monotonic() - sample.pop("at"))
        seen = {"person": _last(marks.PERSON), "compute": _last(marks.COMPUTE)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        exchange.answer(HTTPStatus.SERVICE_UNAVAILABLE, "The probe has no sample yet.")
        return
    disks = {"disks": figures} if (figures := published_figures()) else {}
    jupyter = {"jupyter": problem} if (problem := read_problem()) else {}
    memory = {"memory_kill": kill} if (kill := last_kill(time.time())) else {}
    _answer_json(exchange, {"v": 1, "age": round(age, 3), **sample, **seen, **disks, **jupyter, **memory})


def _fresh_programs() -> object:
    """Have the pod's init list its programs. They are in another container, whose processes we cannot see."""
    asked_at = time.monotonic()
    with contextlib.suppress(OSError):
        paths.PROGRAMS_WANTED.touch()
    while time.monotonic() < asked_at + PROGRAMS_TIMEOUT_SECONDS:
        time.sleep(0.05)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (listed := json.loads(paths.PROGRAMS.read_bytes()))["at"] >= asked_at:
                return listed["programs"]
    raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The pod has not listed its programs.")


def _answer_json(exchange: Exchange, answer: object) -> None:
    body = json.dumps(answer, ensure_ascii=False).encode(errors="replace")
    with exchange.streaming({"Content-Type": "application/json", "Content-Length": str(len(body))}):
        exchange.write(body)


def _last(kinds: tuple[str, ...]) -> dict[str, object]:
    last = marks.latest(kinds)
    return {"ago": last and round(max(0, time.time() - last.at), 3), "what": last and last.what}


def _read_json(exchange: Exchange) -> Any:
    body = b""
    while chunk := exchange.read(MOST_NOTICE_BYTES):
        if len(body := body + chunk) > MOST_NOTICE_BYTES:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A notice has at most 64 KiB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _announcements(fields: Any) -> list[Announcement]:
    try:
        return [Announcement(str(each["id"]), str(each["message"]), float(each["until"])) for each in fields]
    except (LookupError, TypeError, ValueError):
        message = "Announcements are a list in JSON, each with an id, a message and an until."
        raise Refusal(HTTPStatus.BAD_REQUEST, message) from None


def _notice(fields: Any) -> Notice:
    match fields:
        case {"id": int(number), "kind": str(kind), "message": str(message)} if 0 <= number < 2**63:
            keep = fields.get("keep") is True
            # The hub sends 0 for every notice that it could not store.
            return Notice(
                int(number) or time.time_ns(), kind, message[:MOST_MESSAGE_CHARACTERS], keep, time.time()
            )
    raise Refusal(HTTPStatus.BAD_REQUEST, "A notice is JSON with a whole number as id, a kind and a message.")
