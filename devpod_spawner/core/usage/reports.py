"""The ledger's hours, summed and priced as users and admins read them, and as CSV."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from devpod_spawner.core.api.encoding import field_names
from devpod_spawner.core.api.results.usage import Run, Usage, UsageRow
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.recent_usage import week_start
from devpod_spawner.core.settings.policy import UsageSettings
from devpod_spawner.core.usage.pod_times import UsageRecord
from devpod_spawner.core.users.people import Person

By = Literal["user", "group", "type"]
_RowKey = tuple[str | None, str, str | None]
"""The owner or the group, the GPU type and the currency."""

_DIGITS = 6

Cell = str | int | float | bool | datetime | list[str] | None

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A spreadsheet that splits at another sign than we do also ignores our quotes, so a cell may begin after one.
_BEFORE_A_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[-=+@\uff1d\uff0b\uff0d\uff20])")


@dataclass(frozen=True, slots=True)
class Hours:
    """One owner's GPU-hours within a period, on one GPU type and billed in one way."""

    owner: str
    gpu_type: str
    held: float
    preemptible: float
    idle: float
    account: str | None = None
    price: float | None = None
    currency: str | None = None


def period(since: datetime | None, until: datetime | None, now: datetime) -> tuple[datetime, datetime]:
    start, end = since or week_start(now), until or now
    check_order(start, end)
    return start.astimezone(UTC), end.astimezone(UTC)


def check_order(since: datetime | None, until: datetime | None) -> None:
    if since and until and since > until:
        first, last = (each.isoformat(timespec="seconds") for each in (since, until))
        raise Refusal(
            "bad_period",
            f"The period would start at {first} and end before that, at {last}. Give an earlier `since`.",
            "since",
        )


def usage_report(
    hours: Sequence[Hours],
    people: Mapping[str, Person],
    by: By,
    span: tuple[datetime, datetime],
    settings: UsageSettings,
) -> Usage:
    """Sum hours into rows by user, group or type. Each hour is in one row, and currencies are kept apart."""
    currencies = {each.currency for each in hours if each.price is not None}
    if not currencies and settings.prices:
        currencies = {settings.currency}
    currency = next(iter(currencies)) if len(currencies) == 1 else None
    parts: dict[_RowKey, list[Hours]] = defaultdict(list)
    on_all_types: dict[str | None, float] = defaultdict(float)
    for each in hours:
        key = {"user": each.owner, "group": each.account, "type": None}[by]
        parts[key, each.gpu_type, each.currency if len(currencies) > 1 else currency].append(each)
        on_all_types[key] += each.held

    def heaviest_first(item: tuple[_RowKey, list[Hours]]) -> tuple[float, str, float]:
        (key, *_), part = item
        return -on_all_types[key], key or "", -sum(each.held for each in part)

    rows = [
        UsageRow(
            user=people[key].name if key and by == "user" else None,
            group=key if by == "group" else None,
            gpu_type=gpu_type,
            gpu_hours=_total(each.held for each in part),
            preemptible_gpu_hours=_total(each.preemptible for each in part),
            idle_gpu_hours=_total(each.idle for each in part),
            cost=_cost((each.held, each.price) for each in part),
            currency=its_currency,
        )
        for (key, gpu_type, its_currency), part in sorted(parts.items(), key=heaviest_first)
    ]
    costs = (each.held * (each.price or 0) for each in hours)
    return Usage(
        since=span[0],
        until=span[1],
        gpu_hours=_total(each.held for each in hours),
        cost=_total(costs) if len(currencies) == 1 else None,
        currency=currency,
        rows=rows,
    )


def run_report(records: Sequence[UsageRecord], reason: str | None, owner: str, seen_at: datetime) -> Run:
    """The history's entry for one run, from its `records`. `reason` is why the hub ended it, if it did."""
    first, ends = records[0], [record.ended_at for record in records if record.ended_at]
    is_over = len(ends) == len(records)
    held = [
        record.charged_gpus * max(0, ((record.ended_at or seen_at) - record.started_at) / timedelta(hours=1))
        for record in records
    ]
    cost = _cost(zip(held, (record.price for record in records), strict=True))
    return Run(
        kind="pod" if first.kind == "pod" else "job",
        interactive=None if first.kind == "pod" or first.kind == "job" else first.kind,
        name=first.name,
        owner=owner,
        gpu_type=first.gpu_type,
        gpus=sum(record.gpus for record in records),
        preemptible=first.preemptible,
        started_at=min(record.started_at for record in records),
        ended_at=max(ends) if is_over else None,
        gpu_hours=_total(held),
        cost=cost,
        reason=reason or _first_bad_ending(records) if is_over else None,
        charged_gpus=sum(record.charged_gpus for record in records),
        group=first.account,
        currency=None if cost is None else first.currency,
        nodes=sorted({record.node for record in records if record.node}),
    )


def _first_bad_ending(records: Sequence[UsageRecord]) -> str | None:
    return min(records, key=lambda record: (record.ending == "completed", record.ended_at)).ending


def _total(amounts: Iterable[float]) -> float:
    return round(sum(amounts, 0.0), _DIGITS)


def _cost(hours_and_prices: Iterable[tuple[float, float | None]]) -> float | None:
    costs = [hours * price for hours, price in hours_and_prices if price is not None]
    return _total(costs) if costs else None


def usage_csv(usage: Usage) -> str:
    """A report as CSV. Each row is whole by itself, so that the files of several periods can be joined."""
    rows = ([usage.since, usage.until, *vars(row).values()] for row in usage.rows)
    return csv_text(["since", "until", *field_names(UsageRow)], rows)


def history_csv(runs: Iterable[Run]) -> str:
    return csv_text(field_names(Run), (vars(run).values() for run in runs))


def csv_text(headings: Sequence[str], rows: Iterable[Iterable[Cell]]) -> str:
    """CSV in which a spreadsheet finds no formula, whatever users have named things."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_spelled, row) for row in rows)
    return text.getvalue()


def _spelled(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case list():
            return _spelled(" ".join(cell))
        case bool():
            return "true" if cell else "false"
        case int():
            return str(cell)
        case float():
            return f"{cell:.6f}".rstrip("0").rstrip(".")
        case datetime():
            return cell.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return _BEFORE_A_FORMULA.sub(r"\1'", _CONTROLS.sub(" ", cell))
