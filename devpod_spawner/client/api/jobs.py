"""Submitting jobs and following them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import DevPodError
from ..jobs import logs as job_logs
from ..jobs.options import JobOptions
from ..jobs.pipelines import submission_of
from ..jobs.reruns import RerunSubmission
from ..jobs.submission import read_file
from ..models import Job, Launcher, Trial
from ..models.jobs import by_result
from ..records import Records
from ..text import say, stay_quiet
from ..times import Duration, seconds_in
from ..transport.hub import route
from .base import Calls, given, id_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class JobCalls(Calls):
    """The methods of `Client` for jobs."""

    def launchers(self) -> Records[Launcher]:
        """The ways to start a command on several GPUs or nodes."""
        return self._list(Launcher, "launchers")

    def run(
        self,
        command: str | Sequence[str] | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        on_progress: Callable[[str], None] = stay_quiet,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Submit a job, a sweep or a pipeline, and return at once. `command` is a list of words, or shell text.

        `options` are the keys of a job file, and win over `file`. In a dev pod the job runs in the current
        folder; from elsewhere, in a snapshot of it.
        """
        return Job.from_json(submission_of(self._hub, command, file, options).submit(on_progress))

    def run_manifests(
        self,
        command: str | Sequence[str] | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        **options: Unpack[JobOptions],
    ) -> list[dict[str, Any]]:
        """The Kubernetes objects that `run` would create, with secrets masked. Changes nothing."""
        return submission_of(self._hub, command, file, options).preview()

    def rerun(
        self,
        job: Job | str,
        command: str | Sequence[str] | None = None,
        *,
        resume: bool = False,
        failed: bool = False,
        file: str | os.PathLike[str] | None = None,
        on_progress: Callable[[str], None] = stay_quiet,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Submit a job again with its own code, and with any options of `run` changed.

        `resume` goes on in its output folder, and `failed` repeats only a sweep's failed trials. A pipeline starts
        from its failed steps.
        """
        ways = {"resume": resume, "failed": failed}
        again = RerunSubmission(self._hub, id_of(job), ways, command, read_file(file), options)
        return Job.from_json(again.submit(on_progress))

    def rerun_manifests(
        self,
        job: Job | str,
        command: str | Sequence[str] | None = None,
        *,
        resume: bool = False,
        failed: bool = False,
        file: str | os.PathLike[str] | None = None,
        **options: Unpack[JobOptions],
    ) -> list[dict[str, Any]]:
        """The Kubernetes objects that `rerun` would create. Changes nothing."""
        ways = {"resume": resume, "failed": failed}
        return RerunSubmission(self._hub, id_of(job), ways, command, read_file(file), options).preview()

    def jobs(
        self,
        limit: int = 100,
        *,
        state: str | None = None,
        search: str | None = None,
        gpu_type: str | None = None,
        interactive: bool = False,
    ) -> Records[Job]:
        """Your jobs, newest first. `state` may also be `active`; `search` looks in ids, names and commands.

        With `interactive`, it lists GPU kernels and shells instead.
        """
        filters = given(state=state, search=search, gpu_type=gpu_type, interactive=interactive or None)
        return self._list(Job, "jobs", limit=limit, **filters)

    def trials(self, sweep: Job | str, *, sort: str | None = None) -> Records[Trial]:
        """A sweep's jobs, with their `parameters` and `results`. `sort` is a result, as `min:loss` or `max:score`."""
        trials = self._list(Trial, route("jobs", id_of(sweep), "trials"))
        return Records(by_result(trials, sort)) if sort else trials

    def job_request(self, job: Job | str) -> dict[str, Any]:
        """What a job or a sweep asked for, such as its `env`, `workdir` and `memory`, as the API's fields."""
        return dict(self._hub.call("GET", route("jobs", id_of(job), "request")))

    def job(self, job: Job | str | None = None) -> Job:
        """A job by its id, the start of its id, or its name, for the newest so named. With none, your newest."""
        if job is not None:
            return Job.from_json(self._hub.call("GET", route("jobs", id_of(job))))
        if not (newest := self.jobs(1)):
            raise DevPodError("You have no jobs. Start one with: devpodctl run -- COMMAND", "no_such_job")
        return newest[0]

    def logs(
        self,
        job: Job | str,
        *,
        rank: int | None = None,
        attempt: int | None = None,
        tail_bytes: int | None = None,
    ) -> str:
        """What the job has printed so far."""
        pieces = self.stream_logs(job, follow=False, rank=rank, attempt=attempt, tail_bytes=tail_bytes)
        return b"".join(pieces).decode(errors="replace")

    def stream_logs(
        self,
        job: Job | str,
        *,
        follow: bool = True,
        rank: int | None = None,
        attempt: int | None = None,
        tail_bytes: int | None = None,
    ) -> Iterator[bytes]:
        """The job's output as it comes, until it ends. A dropped connection is resumed where it broke.

        With several nodes and no `rank`, each line starts with its rank.
        """
        job = job if isinstance(job, Job) else self.job(job)
        if job.kind == "pipeline":
            raise _name_a_step(job, f"{job.id} is a pipeline. Name one of its steps")
        if job.kind == "sweep":
            raise DevPodError(
                f"{job.id} is a sweep. Name one of its trials, such as {job.id}-1.", "is_a_sweep"
            )
        query = given(follow=int(follow), rank=rank, attempt=attempt, tail=tail_bytes)
        return job_logs.read(self._hub, job.id, query, say, merge=job.nodes > 1 and rank is None)

    def fetch(
        self,
        job: Job | str,
        folder: str | os.PathLike[str] | None = None,
        *,
        paths: str | Sequence[str] = (),
        on_progress: Callable[[str], None] = stay_quiet,
        on_bytes: Callable[[int], None] = stay_quiet,
    ) -> Path:
        """Download a job's outputs and logs into `folder`, by default `./ID`. No dev pod needs to run.

        `paths` limits it to those files, folders or patterns, such as `*.json`, within the output folder.
        """
        from ..jobs import outputs
        from ..jobs.files_pod import FilesPod

        job = self.job(job)
        destination = Path(folder or route(job.id))
        paths = [paths] if isinstance(paths, str) else paths
        if job.kind == "pipeline":
            if paths:
                raise _name_a_step(job, "Paths are within one step's folder. Name one")
            for step in job.steps:
                if (its_job := self.job(step.job)).started_at:
                    self.fetch(
                        its_job, destination / route(step.name), on_progress=on_progress, on_bytes=on_bytes
                    )
        elif self._hub.login.source == "pod" and job.output_dir and os.path.isdir(job.output_dir):
            outputs.copy_folder(Path(job.output_dir), destination, paths)
        else:
            outputs.Fetch(
                FilesPod(self._hub, on_progress), job.output_id or job.id, destination, say, on_bytes, paths
            ).run()
        return destination

    def output_folders(self, *jobs: Job | str) -> dict[str, str]:
        """The folders that `remove_outputs` would remove, by output id. Refuses if another job needs or shares one."""
        found, folders = [self.job(job) for job in jobs], dict[str, str]()
        ids = [job.id for job in found]
        named = {*ids, *(step.job for job in found for step in job.steps if not step.reused)}
        for job_id in ids:
            answer = self._hub.call("GET", route("jobs", job_id, "removable-outputs"))
            others = [
                each for each in answer["shared_with"] if named.isdisjoint((each, each.partition("-")[0]))
            ]
            if others:
                raise DevPodError(
                    f"The outputs of {job_id} are also those of {', '.join(others)}. To delete them all the same: "
                    f"devpodctl clean {' '.join([*ids, *others])}",
                    "folder_in_use",
                )
            folders |= answer["folders"]
        return folders

    def remove_outputs(self, *jobs: Job | str, on_progress: Callable[[str], None] = stay_quiet) -> list[str]:
        """Delete ended jobs' output folders for good, logs included, and return what was deleted."""
        from ..jobs.files_pod import FilesPod

        folders, pod = self.output_folders(*jobs), FilesPod(self._hub, on_progress)
        for output_id in folders:
            pod.remove_outputs(output_id)
        return list(folders.values())

    def wait(
        self,
        job: Job | str,
        *,
        timeout: Duration | None = None,
        on_progress: Callable[[Job], None] = stay_quiet,
    ) -> Job:
        """Wait for a job to end, however it does. Raises with reason `timeout` after that long."""
        seconds = None if timeout is None else seconds_in(timeout)
        job, began = self.job(job), time.monotonic()

        def report(job: Job) -> None:
            if seconds is not None and time.monotonic() - began >= seconds:
                raise DevPodError(f"Job {job.id} is still {job.state} after {seconds:g} s.", "timeout")
            on_progress(job)

        return self._watch(job, route("jobs", job.id), lambda job: not job.finished, report)

    def wait_for_start(
        self, job: Job | str, *, on_progress: Callable[[Job], None] = stay_quiet, or_log: bool = False
    ) -> Job:
        """Wait until a job is running or has ended. With `or_log`, only until its log begins."""

        def is_pending(job: Job) -> bool:
            has_log = job.reason == "preparing" or (job.nodes == 1 and job.attempt > len(job.attempts))
            return job.state in ("queued", "starting") and not (or_log and has_log)

        job = job if isinstance(job, Job) else self.job(job)
        return self._watch(job, route("jobs", job.id), is_pending, on_progress)

    def extend_job(self, job: Job | str, *, by: Duration) -> Job:
        """Raise a job's time limit, such as `extend_job(job, by="2h")`."""
        return Job.from_json(self._hub.call("POST", route("jobs", id_of(job), "extend"), given(by=by)))

    def cancel(self, job: Job | str, *, wait: bool = True) -> Job:
        """End a job. Its processes get SIGTERM and a grace period."""
        current = Job.from_json(self._hub.call("POST", route("jobs", id_of(job), "cancel"), {}))
        return self._watch(current, route("jobs", current.id), lambda job: wait and not job.finished)


def _name_a_step(pipeline: Job, advice: str) -> DevPodError:
    steps = ", ".join(f"{step.job} ({step.name})" for step in pipeline.steps)
    return DevPodError(f"{advice}: {steps}.", "is_a_pipeline")
