"""A job log in CSV, as the tasks of a replay."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.queue.cluster import GPUS_PER_NODE
from bench.queue.workload import DAY, Lab, Task
from devpod_spawner.core.settings.policy import LeaseSettings, QueueSettings
from sandbox.errors import SandboxError

_COLUMNS = ("submit", "run", "limit", "gpus", "user")
_NEEDED = ("submit", "run", "gpus")
_FORMAT = (
    "A trace is a CSV file in UTF-8 with the columns submit, run and gpus, and perhaps limit and user. "
    "Times are in seconds."
)
_LONGEST_LEASE = int(LeaseSettings().job_max.total_seconds())
_LONG_WORK = QueueSettings().long_work
_USUAL_LOAD = 0.85
_WARM_UP = 4 * DAY
_MOST_NODES = 10_000
_FOLDER = Path(__file__).resolve().parents[3] / "shared" / "traces"
# The clusters on which docs/performance.md plays them.
_NODES = {"theta-a": 18, "theta-b": 14, "theta-c": 16, "itp": 24, "philly": 20}


@dataclass(frozen=True)
class Job:
    """One row of a log."""

    submit: int
    run: int
    limit: int | None
    gpus: int
    user: str | None


@dataclass(frozen=True)
class Trace:
    """A log, fitted to a cluster."""

    name: str
    nodes: int
    tasks: Sequence[Task]
    counted: range
    """The seconds whose requests are counted."""
    notes: Sequence[str]


def traces_beside_the_project() -> list[tuple[Path, int | None]]:
    return [(path, _NODES.get(path.stem)) for path in sorted(_FOLDER.glob("*.csv"))]


def read_trace(path: Path, nodes: int | None, seed: int) -> Trace:
    """Read a log for so many nodes, or else for as many as give the usual load. `seed` draws what it lacks."""
    jobs = sorted(_read_jobs(path), key=lambda job: job.submit)
    if not jobs:
        raise SandboxError(f"{path} has no jobs. {_FORMAT}")
    begins, ends = jobs[0].submit // DAY * DAY, (jobs[-1].submit // DAY + 1) * DAY
    work = sum(job.gpus * job.run for job in jobs)
    nodes = nodes or max(1, round(work / (_USUAL_LOAD * GPUS_PER_NODE * (ends - begins))))
    if nodes > _MOST_NODES:
        raise SandboxError(
            f"A replay has at most {_MOST_NODES:,} nodes, not {nodes:,}. Give fewer with --nodes."
        )
    lab, size = Lab(seed), nodes * GPUS_PER_NODE
    tasks = [_task(job, min(job.gpus, size), job.submit - begins, lab) for job in jobs]
    changes = {
        "had no user, and got one as in the made-up week": sum(not job.user for job in jobs),
        "had no limit, and got one as in the made-up week": sum(not job.limit for job in jobs),
        "were larger than the cluster, and got all of it": sum(job.gpus > size for job in jobs),
        "were too large for so long a lease: a hub would refuse them, but they are played": sum(
            (task.lease or 0) > _LONG_WORK.after.total_seconds()
            and 100 * task.gpus > _LONG_WORK.percent * size
            for task in tasks
        ),
    }
    notes = [f"{count:,} of {len(jobs):,} jobs {what}." for what, count in changes.items() if count]
    counted = range(_WARM_UP, ends - begins - DAY)
    if not any(task.arrives in counted for task in tasks):
        counted = range(ends - begins)
        notes.append("It is too short to leave out its first four days and its last, so every job counts.")
    return Trace(path.stem, nodes, tasks, counted, notes)


def _task(job: Job, gpus: int, arrives: int, lab: Lab) -> Task:
    owner, limit = job.user or lab.submitter(), job.limit or lab.limit_for(job.run)
    lease = limit and min(limit, _LONGEST_LEASE)
    return Task("job", owner, gpus, arrives, lease, ((0, job.run),), job.run, starting_up=0)


def _read_jobs(path: Path) -> Iterator[Job]:
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        rows = csv.reader(lines, skipinitialspace=True, strict=True)
        filled = (row for row in rows if any(cell.strip() for cell in row))
        header = [cell.strip().lower() for cell in next(filled, [])]
        if wrong := [name for name in _COLUMNS if not int(name in _NEEDED) <= header.count(name) <= 1]:
            raise SandboxError(
                f"{path} needs one column each for {', '.join(wrong)}, but begins with "
                f"{','.join(header)[:80]!r}. {_FORMAT}"
            )
        for row in filled:
            where = f"{path}, line {rows.line_num}"
            if any(row[len(header) :]):
                raise SandboxError(f"{where} has {len(row)} values for {len(header)} columns. {_FORMAT}")
            yield _job({name: cell.strip() for name, cell in zip(header, row, strict=False)}, where)
    except (OSError, UnicodeError, csv.Error) as error:
        raise SandboxError(f"{path} cannot be read ({error}). {_FORMAT}") from None


def _job(row: Mapping[str, str], where: str) -> Job:
    def number(column: str, least: int) -> int:
        try:
            if (value := float(row.get(column, ""))) >= least:
                return math.ceil(value)
        except (ValueError, OverflowError):
            pass
        raise SandboxError(
            f"{where}: {column} must be a number from {least} up, not {row.get(column, '')[:40]!r}. {_FORMAT}"
        )

    limit, gpus = number("limit", 1) if row.get("limit") else None, number("gpus", 1)
    if gpus > GPUS_PER_NODE:
        gpus = math.ceil(gpus / GPUS_PER_NODE) * GPUS_PER_NODE
    run = max(1, min(number("run", 0), limit or _LONGEST_LEASE, _LONGEST_LEASE))
    return Job(number("submit", 0), run, limit, gpus, row.get("user") or None)
