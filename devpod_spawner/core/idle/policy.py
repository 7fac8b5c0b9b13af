"""Whether a pod is idle, and when its user is warned and it is stopped."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum
from typing import Literal

from devpod_spawner.core.idle.probe import Reading, latest
from devpod_spawner.core.settings.policy import IdleSettings

_ZERO = timedelta()
# How far the network can move one and the same event between two answers.
_JITTER = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class IdleClock:
    """How long one pod has been idle. A hub that starts reads back the first four fields; the rest begin anew."""

    idle_time: timedelta = _ZERO
    """Since the last activity, but only while the hub and the probe were both watching."""
    sampled_at: datetime | None = None
    kept_at: datetime | None = None
    exempt_until: datetime | None = None
    state: Literal["active", "idle", "unknown"] = "unknown"
    why_unknown: str = "The hub has not heard from its probe yet."
    stop_after: timedelta | None = None
    """The idle time at which the warning that its user was given runs out."""
    charged: timedelta = _ZERO
    """The part of `idle_time` that the usage ledger has."""


class Verdict(Enum):
    """What the culler is to do about a pod now."""

    LEAVE = "leave"
    REPORT = "report"
    WARN = "warn"
    STOP = "stop"


def longest_gap(policy: IdleSettings) -> timedelta:
    """The longest time between two samples that still counts as unbroken watching."""
    return 2 * policy.sample_every + timedelta(seconds=10)


def recent(policy: IdleSettings) -> timedelta:
    """The longest pause that still counts as a part of the work."""
    return min(2 * policy.sample_every, policy.after)


def observe(clock: IdleClock, reading: Reading, policy: IdleSettings, now: datetime) -> IdleClock:
    """The clock after one more answer of the pod's probe."""
    if reading.blind is not None:
        return unanswered(_reset(clock), f"Its probe cannot tell: {reading.blind.rstrip('.')}.")
    if timedelta(seconds=reading.age) > longest_gap(policy):
        return unanswered(clock, "Its probe has stopped taking samples.")

    # Time is counted up to the sample, not to now: work may have begun in between.
    sampled_at = now - timedelta(seconds=reading.age)
    previous = clock.sampled_at or sampled_at
    seen = latest([reading.person, reading.compute])
    seen_at = now - timedelta(seconds=seen.ago or 0) if seen else None
    active_at = max(filter(None, [clock.kept_at, seen_at]), default=None)
    watched_from = sampled_at - timedelta(seconds=reading.uptime)
    quiet_from = max(watched_from, active_at or watched_from)

    gap = sampled_at - previous
    unbroken = abs(gap) <= longest_gap(policy)
    # Something has happened since the last sample, or the probe has learnt of something from before it.
    if quiet_from > min(previous, previous - clock.idle_time + _JITTER):
        clock = _reset(clock)
    counted = gap if unbroken and clock.state != "unknown" else _ZERO
    return replace(
        clock,
        idle_time=max(_ZERO, min(clock.idle_time + counted, sampled_at - quiet_from)),
        sampled_at=sampled_at,
        state="active" if active_at and sampled_at - active_at < recent(policy) else "idle",
        stop_after=clock.stop_after if unbroken else None,
    )


def unanswered(clock: IdleClock, why: str) -> IdleClock:
    """The clock, paused for lack of an answer. The next one tells whether anything happened meanwhile."""
    return replace(clock, state="unknown", why_unknown=why)


def kept(clock: IdleClock, now: datetime) -> IdleClock:
    return replace(_reset(clock), kept_at=now, state="unknown" if clock.state == "unknown" else "active")


def exempted(clock: IdleClock, until: datetime | None) -> IdleClock:
    return replace(clock, exempt_until=until, stop_after=clock.stop_after if until is None else None)


def warned(clock: IdleClock, policy: IdleSettings, now: datetime) -> IdleClock:
    """The clock once its user has been warned. However late that is, they get the whole warning period."""
    not_yet_counted = now - (clock.sampled_at or now)
    return replace(clock, stop_after=clock.idle_time + not_yet_counted + policy.warning)


def charge(clock: IdleClock) -> tuple[IdleClock, timedelta]:
    """Take from the clock the idle time that the ledger does not have yet."""
    if clock.state != "idle" or clock.idle_time <= clock.charged:
        return clock, _ZERO
    return replace(clock, charged=clock.idle_time), clock.idle_time - clock.charged


def is_exempt(clock: IdleClock, now: datetime) -> bool:
    return clock.exempt_until is not None and now < clock.exempt_until


def has_idled(clock: IdleClock, least: timedelta, policy: IdleSettings, now: datetime) -> bool:
    """Whether it is known, from a fresh sample, to have been idle this long, and is not exempt."""
    is_fresh = clock.sampled_at is not None and abs(now - clock.sampled_at) <= longest_gap(policy)
    return clock.state == "idle" and is_fresh and clock.idle_time >= least and not is_exempt(clock, now)


def judge(clock: IdleClock, policy: IdleSettings, now: datetime) -> Verdict:
    if policy.mode == "report" and has_idled(clock, policy.after, policy, now):
        return Verdict.REPORT
    if policy.mode != "cull" or not has_idled(clock, policy.after - policy.warning, policy, now):
        return Verdict.LEAVE
    if clock.stop_after is None:
        return Verdict.WARN
    return Verdict.STOP if clock.idle_time >= clock.stop_after else Verdict.LEAVE


def _reset(clock: IdleClock) -> IdleClock:
    return replace(clock, idle_time=_ZERO, charged=_ZERO, stop_after=None)
