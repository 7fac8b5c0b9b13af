"""Our tables. Their names start with devpod_, since they may share the hub's PostgreSQL."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class UtcTime(TypeDecorator[datetime]):
    """A time stored as naive UTC in both databases, since SQLite forgets time zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


class EpochTime(TypeDecorator[datetime]):
    """Seconds since 1970, for times that SQL does sums with: the two databases share no date arithmetic."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.timestamp() if value else None

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


class AnyText(TypeDecorator[str]):
    """Text with null characters replaced. PostgreSQL refuses them, and a program's last output may hold some."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Base(DeclarativeBase):
    """The base of our tables, which names their constraints alike in both databases."""

    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_name)s_uq",
            "ix": "%(table_name)s_%(column_0_name)s_ix",
        }
    )
    type_annotation_map = {str: AnyText, datetime: UtcTime, dict[str, Any]: JSON(none_as_null=True)}  # noqa: RUF012


class Owner(Base):
    """The lasting identity that a user's disks, keys and jobs belong to."""

    __tablename__ = "devpod_owners"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    hub_user: Mapped[str | None] = mapped_column(unique=True)
    """Tells this hub user from a later one of the same name."""
    github_id: Mapped[int | None] = mapped_column(BigInteger, unique=True)
    access: Mapped[dict[str, Any] | None]
    """An `AccessRecord`."""


class Key(Base):
    """An owner's SSH public key, added at the hub or taken from GitHub."""

    __tablename__ = "devpod_keys"

    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id), primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str]
    title: Mapped[str]
    text: Mapped[str]
    fingerprint: Mapped[str]
    added_at: Mapped[datetime]


class Disk(Base):
    """A claim that once existed, so that an empty one never takes its place unannounced."""

    __tablename__ = "devpod_disks"

    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id), primary_key=True)
    claim: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]


class DiskUse(Base):
    """A disk's last `Use`, so that it is known while no pod runs."""

    __tablename__ = "devpod_disk_use"

    claim_uid: Mapped[str] = mapped_column(primary_key=True)
    used: Mapped[int] = mapped_column(BigInteger)
    room: Mapped[int] = mapped_column(BigInteger)
    size: Mapped[int] = mapped_column(BigInteger)
    measured_at: Mapped[datetime]
    is_warned: Mapped[bool]


class PendingSnapshot(Base):
    """A snapshot to take when a pod stops. It is written while that runs, in case the hub misses the stop."""

    __tablename__ = "devpod_owed_snapshots"

    pod_uid: Mapped[str] = mapped_column(primary_key=True)
    claim: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str]
    disk: Mapped[str]
    runner: Mapped[dict[str, Any]]


class Pod(Base):
    """A dev pod's last accepted choice, and how its last run ended."""

    __tablename__ = "devpod_pods"

    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id), primary_key=True)
    server: Mapped[str] = mapped_column(primary_key=True)
    options: Mapped[dict[str, Any] | None]
    request: Mapped[dict[str, Any] | None]
    """`options` and what held for that start only, such as its lease. A restart repeats it."""
    started_with: Mapped[dict[str, Any] | None]
    """The last `options` with which it did start."""
    chosen_at: Mapped[datetime | None]
    failed: Mapped[bool] = mapped_column(default=False)
    reason: Mapped[str | None]
    message: Mapped[str | None]


class WaitingPod(Base):
    """A dev pod in the queue, or booked. The hub would time a pending spawn out."""

    __tablename__ = "devpod_waiting_pods"
    __table_args__ = (UniqueConstraint("owner_id", "server"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id))
    server: Mapped[str]
    options: Mapped[dict[str, Any]]
    """What it is spawned with when its turn comes."""
    request: Mapped[dict[str, Any]] = mapped_column("ask")
    """A `ResourceRequest`."""
    queued_at: Mapped[datetime]


class Resize(Base):
    """A dev pod's change of size, from its request until the pod is stopped or started again."""

    __tablename__ = "devpod_resizes"

    owner: Mapped[str] = mapped_column(primary_key=True)
    server: Mapped[str] = mapped_column(primary_key=True)
    record: Mapped[dict[str, Any]]
    """A `ResizeRecord`, and then a `ResizeOutcome`."""


class Reservation(Base):
    """What a waiting pod or job keeps through a restart, beyond its age: its promise, a held start and a move."""

    __tablename__ = "devpod_promises"

    id: Mapped[str] = mapped_column(primary_key=True)
    start: Mapped[datetime | None]
    nodes: Mapped[str] = mapped_column(default="")
    moved: Mapped[int] = mapped_column(default=0)
    promised: Mapped[int | None] = mapped_column(BigInteger)
    """In seconds since 1970."""


class LastPlan(Base):
    """One row: the `KeptSlots`. They fit together only as a whole, and one plan may move thousands."""

    __tablename__ = "devpod_last_plan"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    slots: Mapped[dict[str, Any]]


class Secret(Base):
    """The name of a user's secret. Its value is in Kubernetes."""

    __tablename__ = "devpod_secrets"

    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id), primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    updated_at: Mapped[datetime]


class Job(Base):
    """A job, a sweep, or one of a sweep's trials."""

    __tablename__ = "devpod_jobs"
    __table_args__ = (
        Index("devpod_jobs_history_ix", "owner_id", "submitted_at"),
        UniqueConstraint("owner_id", "idempotency_key"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey(Owner.id))
    kind: Mapped[str]
    sweep_id: Mapped[str | None] = mapped_column(index=True)
    position: Mapped[int] = mapped_column(default=0)
    """A trial's number."""
    idempotency_key: Mapped[str | None]
    request: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """A trial has its sweep's, and its sweep's template."""
    template: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """Dropped at the end, as the operator's variables may be secret."""
    facts: Mapped[dict[str, Any]]
    """What never changes: a `JobFacts`."""
    search_text: Mapped[str] = mapped_column(deferred=True)
    gpu_type: Mapped[str | None]
    state: Mapped[str] = mapped_column(index=True)
    cancel_message: Mapped[str | None]
    """Set once someone has asked for it to end."""
    status: Mapped[dict[str, Any]]
    """A `JobStatus`."""
    events: Mapped[list[dict[str, Any]] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """Each a `JobEvent`."""
    submitted_at: Mapped[datetime]


class LedgerRow(Base):
    """A `UsageRecord`. Its owner is no foreign key: a database from a backup may never have heard of them."""

    __tablename__ = "devpod_stints"
    __table_args__ = (Index("devpod_stints_history_ix", "owner", "started_at"),)

    uid: Mapped[str] = mapped_column(primary_key=True)
    run: Mapped[str] = mapped_column(index=True)
    kind: Mapped[str]
    owner: Mapped[str]
    name: Mapped[str]
    gpu_type: Mapped[str | None]
    gpus: Mapped[int]
    preemptible: Mapped[bool]
    started_at: Mapped[datetime] = mapped_column(EpochTime, index=True)
    ended_at: Mapped[datetime | None] = mapped_column(EpochTime, index=True)
    ending: Mapped[str | None]
    reason: Mapped[str | None]
    """Why the hub ended its run, if it did."""
    blocked_gpus: Mapped[int] = mapped_column(server_default="0")
    account: Mapped[str | None]
    price: Mapped[float | None] = mapped_column(Double)
    currency: Mapped[str | None]
    node: Mapped[str | None]
    lease_seconds: Mapped[int | None] = mapped_column(BigInteger)


class IdleSpellRow(Base):
    """An `IdleSpell`."""

    __tablename__ = "devpod_idle_spells"

    uid: Mapped[str] = mapped_column(primary_key=True)
    started_at: Mapped[datetime] = mapped_column(EpochTime, primary_key=True)
    ended_at: Mapped[datetime] = mapped_column(EpochTime, index=True)


class LedgerClock(Base):
    """One row: the last time at which the open usage records are known to have been alive."""

    __tablename__ = "devpod_ledger_clock"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    seen_at: Mapped[datetime] = mapped_column(EpochTime)


class LogTail(Base):
    """The compressed `Tail` of one rank's log in one attempt."""

    __tablename__ = "devpod_log_tails"

    job_id: Mapped[str] = mapped_column(ForeignKey(Job.id), primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    rank: Mapped[int] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(BigInteger)
    compressed: Mapped[bytes]
    saved_at: Mapped[datetime] = mapped_column(index=True)


class AuditEntry(Base):
    """What an admin did. It keeps the names of that day, and outlives the users."""

    __tablename__ = "devpod_audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    actor: Mapped[str]
    action: Mapped[str]
    owner_id: Mapped[str | None] = mapped_column(index=True)
    user: Mapped[str | None]
    target: Mapped[str | None] = mapped_column(index=True)
    reason: Mapped[str]
    detail: Mapped[str | None]


class Activity(Base):
    """The idle clock and the recent GPU use of a pod or a job, while it runs."""

    __tablename__ = "devpod_activity"

    key: Mapped[str] = mapped_column(primary_key=True)
    idle_seconds: Mapped[float]
    sampled_at: Mapped[datetime | None]
    kept_at: Mapped[datetime | None]
    exempt_until: Mapped[datetime | None]
    utilisation: Mapped[dict[str, Any]]
    """A `Utilisation`."""


class Notice(Base):
    """A `Draft` that was sent. Its id is never used again, so clients can remember which they have shown."""

    __tablename__ = "devpod_notices"
    __table_args__ = (Index("devpod_notices_newest_ix", "owner", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    owner: Mapped[str]
    kind: Mapped[str]
    message: Mapped[str]
    pod: Mapped[str | None]
    job: Mapped[str | None]
    once: Mapped[str | None] = mapped_column(unique=True)
    matters_until: Mapped[datetime | None]


class OutboxRow(Base):
    """An `Outgoing` notice. Its id is never used again, as a send that ends late removes its rows by id."""

    __tablename__ = "devpod_outbox"
    __table_args__ = (
        Index("devpod_outbox_oldest_ix", "owner", "target", "id"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    owner: Mapped[str]
    target: Mapped[str]
    """Empty until the owner's targets, which are in Kubernetes, have been looked up."""
    occasion: Mapped[str]
    title: Mapped[str]
    body: Mapped[str]
    page: Mapped[str]
    is_asked_for: Mapped[bool]


class UntoldStart(Base):
    """A waiting pod's turn, from its beginning until its notice is stored, so that a restart loses no notice."""

    __tablename__ = "devpod_untold_starts"

    owner: Mapped[str] = mapped_column(primary_key=True)
    pod: Mapped[str] = mapped_column(primary_key=True)


class OperatorRecord(Base):
    """Something that an admin has laid down. Each kind has a model of its own."""

    __tablename__ = "devpod_operator_records"

    kind: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    record: Mapped[dict[str, Any]]
