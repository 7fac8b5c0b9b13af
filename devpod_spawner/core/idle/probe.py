"""What a pod's probe answers. The user's own code can write it, so nothing in it is taken on trust."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from statistics import fmean
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from devpod_spawner.core.storage.use import DiskReading
from devpod_spawner.core.units import LONGEST_DURATION
from devpod_spawner.core.users.notices import plain

Seconds = Annotated[float, Field(ge=0, le=LONGEST_DURATION.total_seconds())]
Words = Annotated[str, AfterValidator(lambda text: plain(text, 200))]


class Sighting(BaseModel):
    """The last time that a probe saw something, as seconds ago, and what it saw."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    ago: Seconds | None
    what: Words | None = None


class JupyterProblem(BaseModel):
    """Why a pod's Jupyter does not start or answer, or starts only without its user's config."""

    model_config = ConfigDict(frozen=True)

    cause: Words
    runs_without_config: bool
    frozen: bool = False


class ListedProgram(BaseModel):
    """An entry of a pod's list of what its user runs."""

    id: Words
    kind: Literal["kernel", "command"]
    title: Words
    busy: bool


class Reading(BaseModel):
    """One answer of a probe. It holds ages and no times, so the pod's clock need not agree with the hub's."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    v: Literal[1]
    age: Seconds
    """Of the last sample."""
    uptime: Seconds
    """How long the probe had watched without a gap at that sample."""
    person: Sighting | None
    compute: Sighting | None
    blind: Words | None
    lost_gpu: Words | None = None
    """The sign that one of its node's GPUs has gone."""
    gpu_percent: float | None = Field(None, ge=0, le=100)
    gpu_memory_bytes: int | None = Field(None, ge=0, lt=2**53)
    cpu_cores: float | None = Field(None, ge=0, le=1e6)
    disks: list[DiskReading] = []
    jupyter: JupyterProblem | None = None
    memory_kill: Sighting | None = None
    """The last time that a process was killed for memory, and what the pod said of it."""


def latest(sightings: Iterable[Sighting | None]) -> Sighting | None:
    seen = (each for each in sightings if each and each.ago is not None)
    return min(seen, key=lambda each: each.ago or 0, default=None)


def of_all_ranks(readings: Sequence[Reading]) -> Reading:
    """Combine the readings of several nodes. A job is quiet only while each of its nodes is."""
    percents = [each.gpu_percent for each in readings if each.gpu_percent is not None]
    memory = [each.gpu_memory_bytes for each in readings if each.gpu_memory_bytes is not None]
    cores = [each.cpu_cores for each in readings if each.cpu_cores is not None]
    return Reading.model_construct(
        v=1,
        age=max(each.age for each in readings),
        uptime=min(each.uptime for each in readings),
        person=latest(each.person for each in readings),
        compute=latest(each.compute for each in readings),
        blind=next((each.blind for each in readings if each.blind is not None), None),
        gpu_percent=fmean(percents) if percents else None,
        gpu_memory_bytes=sum(memory) if memory else None,
        cpu_cores=sum(cores) if cores else None,
        jupyter=next((each.jupyter for each in readings if each.jupyter), None),
        memory_kill=latest(each.memory_kill for each in readings),
    )


def with_attached(reading: Reading, attached: Iterable[Reading | None]) -> Reading:
    """A dev pod's reading, with the activity of its GPU kernels and shells. None is one that waits, or is silent."""
    seen = [
        Sighting(ago=0) if each is None or each.blind is not None else latest([each.person, each.compute])
        for each in attached
    ]
    if not (last := latest(seen)):
        return reading
    return reading.model_copy(
        update={"compute": latest([reading.compute, Sighting(ago=last.ago, what="attached")])}
    )


def memory_notices(reading: Reading, now: datetime) -> list[str]:
    """What a pod's card says of its last kill for memory."""
    if not (kill := reading.memory_kill) or kill.ago is None or not kill.what:
        return []
    return [f"At {now - timedelta(seconds=kill.ago):%H:%M} UTC: {kill.what}"]


def jupyter_facts(problem: JupyterProblem | None) -> dict[str, str]:
    """The reason and the message that a running pod shows when its Jupyter does not start or answer."""
    if problem is None:
        return {}
    cause = problem.cause.rstrip(".")
    if problem.frozen:
        message = (
            f"Jupyter is frozen: {cause}. SSH works, and kernels go on. To start it again, which ends its "
            "kernels and terminals, run in the pod: pkill -9 -f jupyterhub-singleuser"
        )
        return {"reason": "jupyter_frozen", "message": message}
    if problem.runs_without_config:
        message = (
            f"Jupyter runs without your settings in ~/.jupyter, because it does not start with them: {cause}."
        )
        return {"reason": "jupyter_config_skipped", "message": message}
    return {
        "reason": "jupyter_failing",
        "message": f"Jupyter cannot start: {cause}. SSH works, and the log is /opt/devpod/run/jupyter.log.",
    }
