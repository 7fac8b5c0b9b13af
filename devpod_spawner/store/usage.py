"""The ledger's rows, and the sums over them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Double,
    bindparam,
    case,
    delete,
    exists,
    func,
    literal_column,
    or_,
    select,
    tuple_,
    type_coerce,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session, aliased

from devpod_spawner.core.admin.bad_nodes import NodeEnding
from devpod_spawner.core.api.requests.usage import ReadHistory
from devpod_spawner.core.usage.ledger import Changes, Ledger, horizon
from devpod_spawner.core.usage.pod_times import Billing, UsageRecord
from devpod_spawner.core.usage.reports import Hours
from devpod_spawner.store.models import Base, IdleSpellRow, LedgerClock, LedgerRow

_USAGE_RECORD = [getattr(LedgerRow, each.name) for each in fields(UsageRecord)]
_BILLING = (LedgerRow.account, LedgerRow.price, LedgerRow.currency)
# Few enough that others do not wait long for the database's one thread.
_PRUNED_AT_ONCE = 2000


@dataclass(frozen=True, slots=True)
class StoredRun:
    """The usage records of one run, and why the hub ended it, if it did."""

    usage_records: list[UsageRecord]
    reason: str | None


def load(session: Session, half_life: timedelta, now: datetime) -> Ledger:
    rows = session.execute(select(*_USAGE_RECORD).where(_lasted_beyond(horizon(now, half_life))))
    return Ledger(half_life, [UsageRecord(*row) for row in rows], session.scalar(select(LedgerClock.seen_at)))


def unbilled(session: Session) -> list[tuple[str, str | None]]:
    """The owners and GPU types of the rows that an earlier release left with no account and no price."""
    pairs = select(LedgerRow.owner, LedgerRow.gpu_type).where(LedgerRow.currency.is_(None)).distinct()
    return [(owner, gpu_type) for owner, gpu_type in session.execute(pairs)]


def bill(session: Session, billings: Mapping[tuple[str, str | None], Billing]) -> None:
    for (owner, gpu_type), billing in billings.items():
        rows = (LedgerRow.owner == owner, LedgerRow.gpu_type == gpu_type, LedgerRow.currency.is_(None))
        session.connection().execute(update(LedgerRow).where(*rows).values(**billing))


def save(session: Session, changes: Changes) -> None:
    """Store the ledger's changes. A row keeps the account and the price that it was first saved with."""
    _upsert(session, LedgerRow, changes.usage_records.values(), "ended_at", "ending")
    _upsert(session, IdleSpellRow, changes.spells.values(), "ended_at")
    if changes.reasons:
        unexplained = update(LedgerRow).where(LedgerRow.run == bindparam("key"), LedgerRow.reason.is_(None))
        session.connection().execute(
            unexplained.values(reason=bindparam("why")),
            [{"key": run, "why": reason} for run, reason in changes.reasons.items()],
        )
    session.merge(LedgerClock(id=1, seen_at=changes.seen_at))


def _upsert(session: Session, table: type[Base], values: Iterable[Any], *changing: str) -> None:
    if rows := [{each.name: getattr(value, each.name) for each in fields(value)} for value in values]:
        connection = session.connection()
        insert = sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
        replacing = {name: insert.excluded[name] for name in changing}
        key = list(table.__table__.primary_key)
        connection.execute(insert.on_conflict_do_update(index_elements=key, set_=replacing), rows)


def hours(
    session: Session, since: datetime, until: datetime, seen_at: datetime, owners: Collection[str] | None
) -> list[Hours]:
    """Sum the GPU-hours of `owners`, or of everyone, in a period. Open records count up to `seen_at`."""
    start = _later(_seconds(LedgerRow.started_at), since.timestamp())
    end = _earlier(func.coalesce(_seconds(LedgerRow.ended_at), seen_at.timestamp()), until.timestamp())
    wanted = (LedgerRow.gpus > 0, *_owned_by(owners))
    # Grouping by the bare column, SQLite would read all history in that order instead of only the period.
    key = (LedgerRow.owner + literal_column("''"), LedgerRow.gpu_type, *_BILLING)
    gpus = LedgerRow.gpus + LedgerRow.blocked_gpus

    start_idle = _later(_seconds(IdleSpellRow.started_at), start)
    end_idle = _earlier(_seconds(IdleSpellRow.ended_at), end)
    spells = (
        select(*key, func.sum(gpus * (end_idle - start_idle)))
        .join(IdleSpellRow, IdleSpellRow.uid == LedgerRow.uid)
        .where(*wanted, IdleSpellRow.ended_at > since, end_idle > start_idle)
    )
    idle = {tuple(its_key): total for *its_key, total in session.execute(spells.group_by(*key))}

    held = gpus * (end - start)
    records = select(*key, func.sum(held), func.sum(case((LedgerRow.preemptible, held), else_=0.0))).where(
        *wanted, _lasted_beyond(since), end > start
    )
    found = []
    for owner, gpu_type, account, price, currency, total, lent in session.execute(records.group_by(*key)):
        sums = (total / 3600, lent / 3600, idle.get((owner, gpu_type, account, price, currency), 0) / 3600)
        found.append(Hours(owner, gpu_type or "", *sums, account, price, currency))
    return found


def runs(session: Session, wanted: ReadHistory, owners: Collection[str] | None) -> list[StoredRun]:
    """The runs of `owners`, or of everyone, newest first. A run starts with the first of its records."""
    peer = aliased(LedgerRow)
    is_first = ~exists().where(
        peer.run == LedgerRow.run,
        tuple_(peer.started_at, peer.uid) < tuple_(LedgerRow.started_at, LedgerRow.uid),
    )
    newest = select(LedgerRow.run).where(is_first, *_owned_by(owners))
    if wanted.since:
        newest = newest.where(LedgerRow.started_at >= wanted.since)
    if wanted.node:
        newest = newest.where(exists().where(peer.run == LedgerRow.run, peer.node == wanted.node))
    if wanted.until:
        newest = newest.where(LedgerRow.started_at < wanted.until)
    keys = session.scalars(
        newest.order_by(LedgerRow.started_at.desc(), LedgerRow.uid).limit(wanted.limit)
    ).all()

    records, reasons = defaultdict(list), {}
    for reason, *row in session.execute(
        select(LedgerRow.reason, *_USAGE_RECORD).where(LedgerRow.run.in_(keys))
    ):
        record = UsageRecord(*row)
        records[record.run].append(record)
        if reason:
            reasons[record.run] = reason
    return [StoredRun(records[key], reasons.get(key)) for key in keys]


def node_endings(session: Session, since: datetime, lately: datetime) -> dict[str, list[NodeEnding]]:
    """How work has ended `since` then, on each node on which some has not ended well `lately`."""
    peer = aliased(LedgerRow)
    nodes = select(peer.node).where(peer.ended_at > lately, peer.ending != "completed")
    columns = (LedgerRow.node, LedgerRow.owner, LedgerRow.ended_at, LedgerRow.ending, LedgerRow.reason)
    query: Any = select(*columns).where(LedgerRow.ended_at > since, LedgerRow.node.in_(nodes))
    found = defaultdict(list)
    for row in session.execute(query):
        found[row[0]].append(NodeEnding._make(row[1:]))
    return dict(found)


def prune(session: Session, before: datetime) -> bool:
    """Delete a batch of the records that ended before this, and return whether more may be left."""
    uids = session.scalars(
        select(LedgerRow.uid).where(LedgerRow.ended_at < before).limit(_PRUNED_AT_ONCE)
    ).all()
    session.execute(delete(IdleSpellRow).where(IdleSpellRow.uid.in_(uids)))
    session.execute(delete(LedgerRow).where(LedgerRow.uid.in_(uids)))
    return len(uids) == _PRUNED_AT_ONCE


def _lasted_beyond(moment: datetime) -> ColumnElement[bool]:
    return or_(LedgerRow.ended_at.is_(None), LedgerRow.ended_at > moment)


def _owned_by(owners: Collection[str] | None) -> Sequence[ColumnElement[bool]]:
    return [] if owners is None else [LedgerRow.owner.in_(owners)]


def _seconds(column: Any) -> ColumnElement[float]:
    return type_coerce(column, Double)


def _later(one: ColumnElement[float], other: ColumnElement[float] | float) -> ColumnElement[float]:
    return case((one > other, one), else_=other)


def _earlier(one: ColumnElement[float], other: ColumnElement[float] | float) -> ColumnElement[float]:
    return case((one < other, one), else_=other)
