"""Usage and history. Beyond `admin-ui`, another user's rows take `read:servers` over that user."""

import asyncio
from collections.abc import Collection

from devpod_spawner.core.api.requests.usage import Period, ReadAllHistory, ReadAllUsage, ReadHistory
from devpod_spawner.core.api.results import usage as usage_results
from devpod_spawner.core.errors import Refusal, quoted
from devpod_spawner.core.usage.reports import By, history_csv, usage_csv
from devpod_spawner.hub.api.admin.targets import reach_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import SEE

Owners = Collection[str] | None


@endpoint("GET usage", {200: usage_results.Usage}, query=Period)
async def read_usage(call: Call, wanted: Period) -> usage_results.Usage | None:
    """Your GPU-hours within a period, by GPU type."""
    return await _usage(call, wanted, "user", [call.owner])


@endpoint("GET history", {200: list[usage_results.Run]}, query=ReadHistory)
async def read_history(call: Call, wanted: ReadHistory) -> list[usage_results.Run] | None:
    """Your runs of dev pods and jobs, newest first."""
    return await _history(call, wanted, [call.owner])


@endpoint("GET admin/usage", {200: usage_results.Usage}, access="admin", query=ReadAllUsage)
async def read_all_usage(call: Call, wanted: ReadAllUsage) -> usage_results.Usage | None:
    """The GPU-hours of all whom your role covers. Each run counts for the group that it was billed to."""
    return await _usage(call, wanted, wanted.by, await _covered(call))


@endpoint("GET admin/history", {200: list[usage_results.Run]}, access="admin", query=ReadAllHistory)
async def read_all_history(call: Call, wanted: ReadAllHistory) -> list[usage_results.Run] | None:
    """The runs of all whom your role covers, or of one `user`, newest first."""
    owners = await _covered(call, wanted.user)
    if wanted.user and not owners:
        raise Refusal(
            "no_such_user",
            f"Nobody named {quoted(wanted.user)} has used dev pods or jobs among the users that your role covers.",
            "user",
        )
    return await _history(call, wanted, owners)


async def _covered(call: Call, name: str | None = None) -> Owners:
    reach = reach_of(call, SEE)
    if reach.everyone and not name:
        return None
    people = (await call.control.context.directory.everyone()).values()
    return [person.owner for person in people if reach.covers(person) and (not name or person.name == name)]


async def _usage(call: Call, wanted: Period, by: By, owners: Owners) -> usage_results.Usage | None:
    usage = await call.control.usage.report(wanted, by, owners)
    if wanted.format == "json":
        return usage
    _send_csv(call, f"gpu-usage-{usage.since:%Y-%m-%d}", await asyncio.to_thread(usage_csv, usage))
    return None


async def _history(call: Call, wanted: ReadHistory, owners: Owners) -> list[usage_results.Run] | None:
    runs = await call.control.usage.history(wanted, owners)
    if wanted.format == "json":
        return runs
    _send_csv(call, "gpu-history", await asyncio.to_thread(history_csv, runs))
    return None


def _send_csv(call: Call, name: str, text: str) -> None:
    call.set_header("Content-Type", "text/csv; charset=utf-8")
    call.set_header("Content-Disposition", f'attachment; filename="{name}.csv"')
    call.write(text)
