"""The commands queue, usage, history and notices, and the groups board and admin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .. import formats
from ..text import say
from . import output
from .common import (
    Command,
    LazyGroup,
    client,
    csv_option,
    gpu_option,
    limit_option,
    since_option,
    until_option,
)

if TYPE_CHECKING:
    from ..models.sharing import Forecast, Limits


@click.command(cls=Command)
@gpu_option
@click.option("--nodes", type=click.IntRange(min=1), metavar="N", help="With --gpu: on that many nodes.")
@click.option("--cpu", metavar="N", help="With --gpu: the cores that you would ask for.")
@click.option("--memory", metavar="SIZE", help="With --gpu: the memory that you would ask for.")
@click.option("--for", "duration", metavar="DURATION", help="With --gpu: the lease that you would ask for.")
@click.option("--priority", metavar="CLASS", help="With --gpu: the class that you would ask for.")
@click.option("--image", metavar="NAME", help="With --gpu: the image that you would ask for.")
@click.option("--disk", metavar="NAME", help="With --gpu: the workspace that you would ask for.")
@click.option("--profiling", is_flag=True, help="With --gpu: on a node set aside for profiling.")
@limit_option(200)
def queue(gpu: str | None, limit: int, **choices: Any) -> None:
    """List what you have waiting, with its place and when it is likely to start.

    With --gpu, it says instead when a pod that you asked for now would start.
    """
    if gpu:
        forecast = client().forecast(gpu, **choices)
        each = f"{gpu} on each of {nodes} nodes" if (nodes := choices["nodes"] or 1) > 1 else gpu
        output.result(forecast.json, *_forecast_lines(each, forecast))
    elif any(choices.values()):
        raise click.UsageError("Those options need --gpu, as in: devpodctl queue --gpu h100:8 --for 2h")
    else:
        waiting = client().queue(limit)
        output.table(waiting, "Nothing of yours is waiting.", whole="Note")
        output.maybe_more(len(waiting), limit)


def _forecast_lines(gpu: str, forecast: Forecast) -> list[str]:
    from ..models import Place

    if forecast.starts_now:
        return [f"A pod with {gpu} would start now."]
    place = Place.from_json(forecast.json | {"held": False, "booked_for": None})
    why = [formats.with_local_times(forecast.message)] if forecast.message else []
    return [f"A pod with {gpu} would wait. {place.outlook()}", *why]


@click.command(cls=Command)
@since_option
@until_option
@csv_option
def usage(since: str | None, until: str | None, as_csv: bool) -> None:
    """Show your GPU-hours, quotas and lease limits.

    The period is this week, from Monday 00:00 UTC, which is what a weekly budget counts.
    """
    hub = client()
    if as_csv:
        output.csv(lambda: hub.usage_csv(since=since, until=until))
        return
    used, limits = hub.usage(since=since, until=until), hub.limits()
    output.result({**used.json, "limits": limits.json}, used.summary())
    if not output.as_json:
        output.sections(used.rows, limits.quotas, limits.leases)
        output.result(None, "", *_rights(limits))


def _rights(limits: Limits) -> list[str]:
    return [
        *([] if limits.quotas else ["No quota applies to you."]),
        *([f"For --priority you may use: {', '.join(limits.priorities)}."] if limits.priorities else []),
        f"You may {'' if limits.may_book else 'not '}book ahead with --at.",
    ]


@click.command(cls=Command)
@since_option
@until_option
@limit_option(100)
@csv_option
def history(since: str | None, until: str | None, limit: int, as_csv: bool) -> None:
    """List the runs of your pods and jobs, and why they ended."""
    hub = client()
    if as_csv:
        output.maybe_more(output.csv(lambda: hub.history_csv(limit, since=since, until=until)), limit)
        return
    runs = hub.history(limit, since=since, until=until)
    output.table(
        runs, "Nothing of yours started then." if since or until else "Nothing of yours has run yet."
    )
    output.maybe_more(len(runs), limit)


@click.command(cls=Command)
@limit_option(20, most=1000)
def notices(limit: int) -> None:
    """List what the hub and its admins have told you."""
    output.table(client().notices(limit), "You have no notices.", whole="Note")


@click.group(cls=LazyGroup, invoke_without_command=True)
def board() -> None:
    """See who has what, if the hub shows that to everyone."""
    _summary_by_default()


@click.group(cls=LazyGroup, invoke_without_command=True)
def admin() -> None:
    """Manage other users' pods and jobs, as the admin panel does.

    Sign in first with: devpodctl login --admin

    A TARGET is USER/POD or a job's id, as `admin ls` and `admin queue` show them. Each action takes a
    reason, which goes to the user and to the audit log.
    """
    _summary_by_default()


def _summary_by_default() -> None:
    ctx = click.get_current_context()
    if not ctx.invoked_subcommand:
        from .board import summary

        ctx.invoke(summary)
        if not output.as_json:
            say(f"\nFor more: {ctx.command_path} --help")
