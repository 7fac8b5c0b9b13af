"""What users and admins are told about idleness."""

from datetime import datetime, timedelta

from devpod_spawner.core.api import results
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.idle import policy as idle
from devpod_spawner.core.idle.policy import IdleClock
from devpod_spawner.core.idle.probe import Reading
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.settings.policy import IdleSettings
from devpod_spawner.core.usage.utilisation import Utilisation

_SIGNS = {
    "terminal": "typing in a terminal",
    "ssh": "work over SSH",
    "edit": "typing or scrolling in JupyterLab",
    "editor": "typing or scrolling in an editor",
    "cell": "a cell was run",
    "save": "a file was saved",
    "transfer": "a transfer",
    "keep": "its user kept it",
    "gpu": "the GPU is busy",
    "cpu": "the CPU is busy",
    "kernel": "a kernel is busy",
    "attached": "a GPU kernel or shell is in use",
}


def may_be_culled(allocation: Allocation, policy: IdleSettings) -> bool:
    return allocation.work != "job" and (allocation.gpus > 0 or policy.cpu_pods)


def activity_view(
    allocation: Allocation,
    clock: IdleClock,
    reading: Reading | None,
    utilisation: Utilisation,
    policy: IdleSettings,
    now: datetime,
) -> results.Activity:
    since = clock.sampled_at - clock.idle_time if clock.state == "idle" and clock.sampled_at else None
    if clock.state == "unknown":
        detail = clock.why_unknown
    elif clock.state == "active":
        detail = _what_is_active(clock, reading, policy, now)
    else:
        detail = f"No person and no compute for {format_duration(clock.idle_time, rough=True)}."
        if may_be_culled(allocation, policy) and idle.judge(clock, policy, now) is idle.Verdict.REPORT:
            detail += " It would be stopped, but this hub only reports idle pods."
    return results.Activity(
        state=clock.state,
        detail=detail,
        idle_since=since,
        stops_at=since + clock.stop_after if since and clock.stop_after else None,
        exempt_until=clock.exempt_until if idle.is_exempt(clock, now) else None,
        gpu_percent=reading.gpu_percent if reading else None,
        gpu_memory_bytes=reading.gpu_memory_bytes if reading else None,
        cpu_cores=reading.cpu_cores if reading else None,
        history=list(utilisation.percents),
    )


def _what_is_active(clock: IdleClock, reading: Reading | None, policy: IdleSettings, now: datetime) -> str:
    within = idle.recent(policy).total_seconds() + (reading.age if reading else 0)
    sightings = filter(None, [reading.compute, reading.person] if reading else [])
    signs = [each.what for each in sightings if each.ago is not None and each.ago <= within]
    if clock.kept_at and (now - clock.kept_at).total_seconds() <= within:
        signs.append("keep")
    words = ", and ".join(dict.fromkeys(_SIGNS[sign] for sign in signs if sign in _SIGNS)) or "in use"
    return f"{words[0].upper()}{words[1:]}."


def warning_message(allocation: Allocation, clock: IdleClock, policy: IdleSettings) -> str:
    ways = "use it, click Keep" if allocation.kind == "pod" else "use it"
    return (
        f"Your {allocation.title} has been idle for {format_duration(clock.idle_time, rough=True)} and will be "
        f"stopped in {format_duration(policy.warning)}. To keep it, {ways} or run `devpodctl keep {allocation.name}`."
    )


def culled_message(allocation: Allocation, idle_time: timedelta) -> str:
    return (
        f"The {allocation.title} was stopped after {format_duration(idle_time, rough=True)} with nobody using it and "
        "nothing computing."
    )
