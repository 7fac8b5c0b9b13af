"""Asking a pod's probe, showing a notice in the pod, and listing its guests. All go straight to its sidecar."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from http import HTTPStatus

import aiohttp
from pydantic import TypeAdapter, ValidationError

from devpod_spawner.control.ssh import Ssh
from devpod_spawner.core.api import results
from devpod_spawner.core.api.results.operations import Announcement
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.idle.probe import ListedProgram, Reading
from devpod_spawner.core.manifests.sidecar import agent_url
from devpod_spawner.core.objects import Obj

_TIMEOUT = aiohttp.ClientTimeout(total=4)
_LONGEST_ANSWER = 16 * 1024
_BEYOND_NOTICES = 2**48
_FLAGS = TypeAdapter(dict[str, bool])
_PROGRAMS = TypeAdapter(list[ListedProgram])


class Silent(Exception):
    """A pod gave no usable answer. The message says why, in words for its user."""


class TooOld(Silent):
    """A pod that was started before an upgrade does not know the request."""


async def read_probe(ssh: Ssh, pod: Obj) -> Reading:
    try:
        return Reading.model_validate_json(await _call(ssh, pod, "GET", "activity"))
    except ValidationError:
        raise Silent("Its probe's answer makes no sense.") from None


async def read_programs(ssh: Ssh, pod: Obj) -> list[results.Program]:
    try:
        listed = _PROGRAMS.validate_json(await _call(ssh, pod, "GET", "programs"))
    except ValidationError:
        raise Silent("Its list of programs makes no sense.") from None
    return [results.Program(**each.model_dump()) for each in listed]


async def show_notice(ssh: Ssh, pod: Obj, notice: Mapping[str, object] | None) -> None:
    """Show a notice in the pod, or with None take an idle warning down."""
    await _call(ssh, pod, "POST" if notice else "DELETE", "notice", notice)


async def tell_announcements(ssh: Ssh, pod: Obj, announcements: Sequence[Announcement]) -> None:
    """Replace the pod's announcements. One from before an upgrade shows each as a notice, and only once."""
    listed = [
        {"id": each.id, "message": each.message, "until": each.until.timestamp()} for each in announcements
    ]
    try:
        await _call(ssh, pod, "PUT", "notice", listed)
    except TooOld:
        for each in announcements:
            number, message = _BEYOND_NOTICES + int(each.id, 16), f"Announcement: {each.message}"
            await show_notice(ssh, pod, {"id": number, "kind": "announcement", "message": message})


async def tell_guests(ssh: Ssh, pod: Obj, guests: Mapping[str, object]) -> bool:
    """Replace the pod's list of guests, and return whether its Jupyter holds guests to it."""
    try:
        return _FLAGS.validate_json(await _call(ssh, pod, "PUT", "guests", guests))["jupyter_is_guarded"]
    except (ValidationError, KeyError):
        raise Silent("Its answer about guests makes no sense.") from None


async def _call(ssh: Ssh, pod: Obj, method: str, operation: str, body: object = None) -> bytes:
    if not (url := agent_url(pod)):
        raise Silent("It has no address.")
    try:
        headers = {
            "X-Devpod-Ticket": await ssh.sign(pod["metadata"]["uid"], timedelta(minutes=1), use="activity")
        }
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, auto_decompress=False) as http,
            http.request(
                method, f"{url}/-/{operation}", json=body, headers=headers, allow_redirects=False
            ) as answer,
        ):
            if not 200 <= answer.status < 300:
                kind = TooOld if answer.status == HTTPStatus.METHOD_NOT_ALLOWED else Silent
                raise kind(_why_refused(answer.status))
            data = b""
            async for chunk in answer.content.iter_any():
                if len(data := data + chunk) > _LONGEST_ANSWER:
                    raise Silent("Its probe's answer is too long.")
            return data
    except (aiohttp.ClientError, OSError, TimeoutError):
        raise Silent("The hub cannot reach its probe.") from None
    except Refusal as refusal:
        raise Silent(refusal.message) from None


def _why_refused(status: int) -> str:
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        return "Its probe has no sample."
    if status == HTTPStatus.UNAUTHORIZED:
        return "Its probe does not accept the hub's ticket. The cluster's clocks may disagree."
    return f"Its probe failed with status {status}."
