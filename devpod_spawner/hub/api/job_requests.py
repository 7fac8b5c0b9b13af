"""From the body of a submit or a rerun to the jobs that it makes, each with its base pod."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from devpod_spawner.client.jobs.merging import merge
from devpod_spawner.control.job_rows import facts_of, job_view
from devpod_spawner.control.jobs.new_rows import NewJob, NewPipeline, new_id
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import RerunJob, SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.jobs.command import with_leading_variables
from devpod_spawner.core.jobs.dependencies import SOLE
from devpod_spawner.core.jobs.pipelines import about_step, ancestors, check_order, ordered_steps
from devpod_spawner.core.jobs.reruns import Reuse, has_failed, none_failed, steps_to_repeat
from devpod_spawner.core.storage.choice import workspace_for_a_job
from devpod_spawner.hub.api.base import Call
from devpod_spawner.hub.config.options import UNLISTED
from devpod_spawner.hub.errors import bad_request
from devpod_spawner.store.models import Job

Batch = tuple[list[NewJob], NewPipeline | None]

# New code that is given to one step is for the later ones too.
_CODE = ("snapshot", "workdir")
_WAITS = ("after", "after_any")
_OF_ONE_STEP = ("command", "at", "sweep", "trials", "best", "max_parallel")


async def new_job(call: Call, request: SubmitJob) -> NewJob:
    servers = call.servers
    with about("pod"):
        server = servers.server_named(request.pod or names.DEFAULT_POD)
    base_pod, settled = await servers.base_pod_for_job(server, request, call)
    disk, notices = workspace_for_a_job(
        request, names.pod_of_server(server), servers.workspace_of(server), call.plugin.settings.home
    )
    if request.notify not in (None, ["never"]) and (why := await call.control.sender.why_unheard(call.owner)):
        notices = (*notices, why)
    base_pod = replace(base_pod, disk=disk, notices=notices)
    return NewJob(base_pod, with_leading_variables(settled).model_copy(update={"disk": disk}))


async def _ids_waited_for(call: Call, request: SubmitJob | SubmitPipeline) -> dict[str, list[str]]:
    """A whole pipeline's `after` and `after_any` as ids, since within it a name means a step."""
    outside = {}
    for key, named in (("after", request.after), ("after_any", request.after_any)):
        with about(key):
            outside[key] = [(await call.control.jobs.find(each, call.owner)).id for each in named]
    return outside


async def new_pipeline(call: Call, request: SubmitPipeline) -> Batch:
    steps = ordered_steps(request.model_copy(update=await _ids_waited_for(call, request)))
    ids = {name: new_id() for name in steps}
    return await _new_steps(call, steps, ids, steps), NewPipeline(request.name, [*ids.values()])


async def _new_steps(
    call: Call, steps: Mapping[str, SubmitJob], ids: Mapping[str, str], wanted: Mapping[str, object]
) -> list[NewJob]:
    made, before = [], ancestors(steps)
    for place, name in enumerate(steps):
        if name in wanted:
            with about_step(place, name):
                new = await new_job(call, steps[name])
            earlier = {each: ids[each] for each in before[name]}
            made.append(replace(new, id=ids[name], place=place, earlier_steps=earlier))
    return made


async def jobs_again(call: Call, job: Job, rerun: RerunJob) -> Batch:
    """What a rerun submits. A pipeline's step is repeated within its pipeline."""
    jobs, facts = call.control.jobs, facts_of(job)
    changes = rerun.changes | rerun.model_dump(include={"profile", "profile_options"}, exclude_defaults=True)
    if job.kind == "pipeline":
        return await _pipeline_again(call, job, None, rerun, changes)
    if facts.pipeline and not job.sweep_id:
        return await _pipeline_again(call, await jobs.row(facts.pipeline), job, rerun, changes)
    request = await request_again(call, job, changes, whole=rerun.replace)
    reuse = await _reuse(call, job, request, resume=rerun.resume, failed=rerun.failed)
    upstream = facts_of(await jobs.row(job.sweep_id)).upstream if job.sweep_id else facts.upstream
    steps = {}
    # A name stays with the job that it meant, unless that failed: its rerun, if any, now has the name.
    for name, each in () if changes.keys() & {"after", "after_any"} else upstream.items():
        if name != SOLE and not (name in request.after and has_failed(await jobs.get(each))):
            steps[name] = each
    await _check_could_run(call, request, steps)
    new = replace(await new_job(call, request), earlier_steps=steps, reuse=reuse, rerun_of=job.id)
    if not (view := job_view(job)).finished_at and not view.stage:
        twice = (
            f"The {job.kind} {job.id} had not ended when it was sent again. Cancel it if you want only one."
        )
        new = replace(new, base_pod=replace(new.base_pod, notices=(*new.base_pod.notices, twice)))
    return [new], None


async def _pipeline_again(
    call: Call, pipeline: Job, named: Job | None, rerun: RerunJob, changes: dict[str, Any]
) -> Batch:
    facts, changes = facts_of(pipeline), dict(changes)
    title = changes.pop("name", facts.name)
    if not named and (key := next((key for key in _OF_ONE_STEP if key in changes), None)):
        message = (
            f"{key} belongs to one step. Rerun that step by its id: devpodctl jobs {pipeline.id} lists them."
        )
        raise Refusal("bad_request", message, key)
    rows = {row.facts["name"]: row for row in [await call.control.jobs.row(each) for each in facts.step_ids]}
    views = {name: job_view(row) for name, row in rows.items()}
    if rerun.failed and not any(map(has_failed, views.values())):
        raise none_failed(f"No step of {pipeline.id} has failed.")
    steps = {name: await request_again(call, row, {}) for name, row in rows.items()}
    before = ancestors(steps)
    repeated = steps_to_repeat(views, before, named.facts["name"] if named else None)
    reuses, outside = {}, {}
    if not named and (waits := {key: changes.pop(key) for key in _WAITS if key in changes}):
        outside = await _ids_waited_for(call, _changed(steps[repeated[0]], waits))
    for name in repeated:
        row, view = rows[name], views[name]
        is_for_it = not named or named.id == row.id
        its = changes if is_for_it else {key: changes[key] for key in _CODE if key in changes}
        is_first = set(before[name]).isdisjoint(repeated)
        if outside and is_first:
            own = {key: [each for each in getattr(steps[name], key) if each in rows] for key in _WAITS}
            its = its | {key: own[key] + outside[key] for key in _WAITS}
        with about_step([*rows].index(name), name):
            if not view.finished_at:
                raise Refusal("conflict", f"{row.id} is still {row.state}. Wait for its end, or cancel it.")
            steps[name] = await request_again(call, row, its, whole=rerun.replace)
            check_order(steps[name], [*rows][[*rows].index(name) :])
            # What a step made of an input that is now made anew is of no use.
            if is_first and (view.started_at or view.output_id):
                is_same_sweep = view.kind == "sweep" and not its.keys() & {"sweep", "trials", "command"}
                failed = is_same_sweep and has_failed(view)
                reuses[name] = await _reuse(call, row, steps[name], resume=rerun.resume, failed=failed)
            await _check_could_run(call, steps[name], rows)
    ids = {name: new_id() if name in repeated else row.id for name, row in rows.items()}
    made = await _new_steps(call, steps, ids, dict.fromkeys(repeated))
    jobs = [
        replace(new, reuse=reuses.get(name, Reuse()), rerun_of=rows[name].id)
        for name, new in zip(repeated, made, strict=True)
    ]
    return jobs, NewPipeline(_changed(steps[repeated[0]], {"name": title}).name, [*ids.values()], pipeline.id)


async def request_again(
    call: Call, job: Job, changes: Mapping[str, Any], *, whole: bool = False
) -> SubmitJob:
    """A job's request with these changes. With `whole`, nothing is left of a field that they name."""
    again = await call.control.jobs.request_of(job)
    if names.server_of_pod(again.pod or "") not in call.current_user.orm_spawners:
        again = again.model_copy(update={"pod": None})
    if not whole:
        return _changed(again, changes) if changes else again
    given = {key: value for key, value in changes.items() if value is not None}
    return _changed(again, given, without=changes.keys())


def _changed(request: SubmitJob, changes: Mapping[str, Any], without: Collection[str] = ()) -> SubmitJob:
    given = request.model_dump(exclude_defaults=True, exclude=set(without))
    try:
        # First alone, so that the merge meets only what has the right shape.
        SubmitJob.model_validate({"command": request.command, **changes})
        replaced = changes.get("profile_options", {})
        given["profile_options"] = {
            n: value
            for n, value in given.get("profile_options", {}).items()
            if n.removesuffix(UNLISTED) not in replaced
        }
        if changes.keys() & {"after", "after_any"}:
            given |= {"after": [], "after_any": []}
        return _with_its_script(SubmitJob.model_validate(merge(given, dict(changes))), request)
    except ValidationError as error:
        raise bad_request(error, SubmitJob.model_fields) from None


def _with_its_script(changed: SubmitJob, first: SubmitJob) -> SubmitJob:
    """A new command for a job from an sbatch script is that script's arguments, as it is in a submit."""
    if changed.batch_script is None or first.command[0] != "sbatch" or changed.command[0] == "sbatch":
        return changed
    return changed.model_copy(update={"command": [*first.command[:2], *changed.command]})


async def _reuse(call: Call, job: Job, request: SubmitJob, *, resume: bool, failed: bool) -> Reuse:
    first = await call.control.jobs.request_of(job)
    # As lists, since the order of the parameters gives the trials their numbers.
    changed = {
        "sweep": [*request.sweep.items()] != [*first.sweep.items()],
        "trials": request.trials != first.trials,
    }
    if (resume or failed) and (key := next(filter(changed.get, changed), None)):
        message = (
            f"A sweep that is resumed, or repeats its failed trials, keeps its values. Leave {key} as it was."
        )
        raise Refusal("bad_request", message, key)
    return await call.control.jobs.reuse_of(job, resume=resume, failed=failed)


async def _check_could_run(call: Call, request: SubmitJob, steps: Mapping[str, object]) -> None:
    """Refuse a rerun that would be cancelled at once, and say where to start."""
    for each in request.after:
        if each not in steps and has_failed(
            earlier := job_view(await call.control.jobs.find(each, call.owner))
        ):
            raise Refusal(
                "dependency_failed",
                f"It comes after {earlier.id}, which did not succeed. Rerun that first, and then have this come "
                "after the new job (--after NEW_ID).",
                "after",
            )
