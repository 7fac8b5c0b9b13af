"""Who has what: the commands that `board` and `admin` share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from ...core.durations import format_duration
from .. import formats
from ..models.board import MAP_LEGEND, Bar, TypeTotals
from ..records import Record
from ..text import say
from . import output
from .common import Command, client, completer, limit_option

if TYPE_CHECKING:
    from ..api.admin import Board

# Whether each puts the largest first, so that the top rows are the ones worth a look.
_SORTS = {
    "gpus": True,
    "idle": True,
    "use": False,
    "left": False,
    "started": False,
    "owner": False,
    "name": False,
}
_CULLING = {
    "cull": "Pods are stopped after {} idle.",
    "report": "Pods count as idle after {}. They are reported, not stopped.",
    "off": "Idle culling is off.",
}
_CHART_WIDTH = 24

type_option = click.option(
    "--gpu",
    "gpu_type",
    type=str.lower,
    metavar="TYPE",
    shell_complete=completer(lambda client: (gpu.name for gpu in client.gpus())),
    help="Only this GPU type.",
)
offset_option = click.option(
    "--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip N rows."
)


def _is_admin() -> bool:
    return click.get_current_context().find_root().invoked_subcommand == "admin"


def _board() -> Board:
    return client().admin if _is_admin() else client().board


class _PublicTotals(TypeTotals):
    """Totals without the idle counts, which the board hides."""

    def cells(self) -> dict[str, str]:
        return super().cells() | {"Idle": "", "Unknown": ""}


@click.command(cls=Command)
def summary() -> None:
    """Show how many GPUs are held and free, and how many requests wait."""
    found = _board().summary()
    if output.as_json:
        output.print_json(found.json)
        return
    types = found.types if _is_admin() else [_PublicTotals.from_json(each.json) for each in found.types]
    output.table(types, "This hub has no GPUs.")
    output.sections([user for user in found.idle_users if user.idle_gpu_hours])
    output.result(
        None, "", _CULLING.get(found.idle_mode, "").format(format_duration(found.idle_after_seconds))
    )
    if not found.covers_everyone:
        say("Your role covers some users only, and the lists show only them.")


@click.command(cls=Command)
@click.option("--search", metavar="TEXT", help="Part of the user, the name or the node.")
@click.option("--kind", type=click.Choice(["pod", "job"]), help="Only pods, or only jobs.")
@type_option
@click.option("--activity", type=click.Choice(["active", "idle", "unknown"]), help="Only those.")
@click.option(
    "--sort", type=click.Choice(list(_SORTS)), default="gpus", metavar="KEY", help=f"By {', '.join(_SORTS)}."
)
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@limit_option(100)
@offset_option
def ls(sort: str, reverse: bool, **filters: Any) -> None:
    """List running pods and jobs: use, time left."""
    page = _board().work(sort=sort, descending=_SORTS[sort] != reverse, **filters)
    is_filtered = any(value for name, value in filters.items() if name != "limit")
    output.table(page.items, "Nothing matches." if is_filtered else "Nothing is running.")
    output.rest_of_list(len(page.items), page.total)


@click.command(cls=Command)
@click.option("--search", metavar="TEXT", help="Part of the node's name, or of a user on it.")
@type_option
@limit_option(100)
@offset_option
def nodes(**filters: Any) -> None:
    """Map the nodes' GPUs by owner."""
    page = _board().nodes(**filters)
    output.table(page.items, "No GPU node matches.", whole="Held by")
    if page.items and not output.as_json:
        say(MAP_LEGEND)
    output.rest_of_list(len(page.items), page.total)


@dataclass
class _DrawnBar(Record):
    bar: Bar
    now: datetime
    hours: int
    json: dict[str, Any]

    def cells(self) -> dict[str, str]:
        start, end, cells = self.bar.start, self.bar.end, self.bar.cells()
        return {
            **{heading: cells[heading] for heading in ("User", "Name", "Kind", "GPUs")},
            f"Next {self.hours}h": self._chart(),
            "Starts": formats.between(self.now, start) if start and start > self.now else "",
            "Ends": formats.between(self.now, end) if end else "",
            **cells,
        }

    def _chart(self) -> str:
        if not self.bar.start:
            return "?" * _CHART_WIDTH
        step = timedelta(hours=self.hours) / _CHART_WIDTH
        first = max(0, math.floor((self.bar.start - self.now) / step))
        last = math.ceil((self.bar.end - self.now) / step) if self.bar.end else _CHART_WIDTH
        mark = "=" if self.bar.kind in ("booking", "held") else "-" if self.bar.kind == "waiting" else "#"
        return "".join(
            mark if first <= index < max(last, first + 1) else "." for index in range(_CHART_WIDTH)
        )


@click.command(cls=Command)
@click.option(
    "--hours", type=click.IntRange(1, 24 * 366), default=48, metavar="N", help="How far ahead (48)."
)
@type_option
@limit_option(200)
def timeline(hours: int, gpu_type: str | None, limit: int) -> None:
    """Chart the leases, the bookings and the queue."""
    found = _board().timeline(limit, hours=hours, gpu_type=gpu_type)
    drawn = [_DrawnBar(bar, found.now, hours, json=bar.json) for bar in found.bars]
    output.table(drawn, f"Nothing holds or waits for GPUs in the next {hours}h.")
    output.rest_of_list(len(drawn), found.total)


@click.command(cls=Command)
@type_option
@limit_option(200)
@offset_option
def queue(gpu_type: str | None, limit: int, offset: int) -> None:
    """List everyone's waiting requests and bookings."""
    waiting = _board().queue(limit, offset=offset, gpu_type=gpu_type)
    output.table(waiting, "Nothing is waiting.", whole="Note")
    output.maybe_more(len(waiting), limit)


COMMANDS = [summary, ls, nodes, timeline, queue]
