"""A job that leaves its GPU type or its time limit to the queue: what it may get, and what it asks for next."""

from datetime import timedelta

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.objects import Obj, created_at, labels_of
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.units import parse_duration

_MINUTE = timedelta(minutes=1)


def least_time(request: SubmitJob, limit: timedelta | None) -> timedelta | None:
    """Check `min_time`. A preemptible job takes any gap as it is, so it keeps its whole limit."""
    if not request.min_time:
        return None
    with about("min_time"):
        least = parse_duration(request.min_time)
    if request.at:
        raise Refusal("bad_request", "A booking has its whole time. Leave the least time out.", "min_time")
    if limit and least > limit:
        fact = f"The least time, {format_duration(least)}, is over the time limit of {format_duration(limit)}"
        raise Refusal("bad_request", f"{fact}. Lower it, or raise the limit (--for).", "min_time")
    return None if request.preemptible else least


def next_request(
    first: ResourceRequest, gpu_type: str | None, facts: JobFacts, status: JobStatus
) -> ResourceRequest:
    """What a job that has been launched before waits for.

    Once it has run it keeps its type, since its checkpoints and its environment were made there. Its time is
    chosen anew. A booking is for the first run: a retry waits as any other request does.
    """

    def rest_of(form: ResourceRequest) -> ResourceRequest:
        limit = facts.time_limit
        if facts.choices and limit and form.duration:
            limit = max(limit, form.duration) if form.gpu_type == gpu_type else form.duration
        left = limit and limit - status.already_ran
        least = min(form.min_duration, left) if form.min_duration and left else None
        at = None if status.attempts else form.at
        return form.model_copy(update={"duration": left, "min_duration": least, "at": at})

    forms = [first.on_type(gpu_type)] if status.attempts and first.alternatives else first.forms
    return ResourceRequest.any_of([rest_of(form) for form in forms])


def with_what_it_got(facts: JobFacts, status: JobStatus, form: ResourceRequest) -> JobFacts:
    """The facts of a job that is launched in this form."""
    choice = next(each for each in facts.choices if each.gpu_type == form.gpu_type)
    limit = form.duration and form.duration + status.already_ran
    return facts.model_copy(update={"gpus": choice.gpus, "image": choice.image, "time_limit": limit})


def as_launched(
    facts: JobFacts, status: JobStatus, gpu_type: str | None, launch: Obj
) -> ResourceRequest | None:
    """The form of a launch that exists, if another is stored: after a lost answer, or a restore of the database."""
    pod = launch["spec"]["template"]
    its_type, end = labels_of(pod).get(names.GPU_TYPE), expiry_of(pod)
    if not (facts.choices and facts.time_limit and end):
        return None
    length = end - created_at(launch)
    if its_type == gpu_type and abs(facts.time_limit - status.already_ran - length) < _MINUTE:
        return None
    return ResourceRequest(gpu_type=its_type, duration=max(1, round(length / _MINUTE)) * _MINUTE)


def listed_types(facts: JobFacts) -> list[str]:
    """The GPUs that it would take, as `--gpu` has them, if there are several."""
    return [f"{each.gpu_type}:{each.gpus}" for each in facts.choices if len(facts.choices) > 1]
