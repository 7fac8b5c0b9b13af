"""Interactive jobs: GPU kernels and shells."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from ..errors import DevPodError
from ..jobs.python_env import activated
from ..jobs.submission import post_once
from ..models import Job
from ..names import rank_of, this_pod
from ..ssh import setup as ssh_setup
from ..ssh.attached import AttachedKey, in_folder
from ..text import say, stay_quiet
from ..transport.hub import route
from .base import given, id_of
from .jobs import JobCalls
from .ssh import SshCalls

# From ssh itself, or from a shell that got SIGHUP, SIGKILL or SIGTERM.
_CUT_SHORT = (255, 129, 137, 143)


class InteractiveCalls(SshCalls, JobCalls):
    """The methods of `Client` for jobs that go with a dev pod. In a pod, `pod` defaults to that one."""

    def start_interactive(
        self,
        purpose: str,
        *,
        gpu: str,
        pod: str | None = None,
        command: Sequence[str] = (),
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        python_env: str | None = None,
        name: str | None = None,
        duration: str | None = None,
        priority: str | None = None,
        secret: str | None = None,
        holder_port: int | None = None,
        public_key: str | None = None,
    ) -> Job:
        """Ask for the job of a `kernel` or a `shell`, and return at once. GPU kernels and `shell` are built on it."""
        body = given(purpose=purpose, gpu=gpu, command=list(command), workdir=workdir, env=dict(env or {}))
        body |= given(python_env={"folder": python_env} if python_env else None)
        body |= given(name=name, duration=duration, priority=priority)
        body |= given(secret=secret, holder_port=holder_port, public_key=public_key)
        return Job.from_json(post_once(self._hub, route("pods", pod or this_pod(), "interactive"), body))

    def keep_job(self, job: Job | str) -> Job:
        """Start the idle time of a GPU kernel or a shell again from zero."""
        return Job.from_json(self._hub.call("POST", route("jobs", id_of(job), "keep"), {}))

    def shell(
        self,
        command: str | Sequence[str] = (),
        *,
        gpu: str,
        pod: str | None = None,
        duration: str | None = None,
        priority: str | None = None,
        on_progress: Callable[[Job], None] = stay_quiet,
    ) -> int:
        """Wait for GPUs, run a shell or a command on them in this terminal, and return its exit code.

        It has the image and the disks of `pod`, which need not be running. The GPUs go back when it ends.
        `on_progress` is called while it waits, and once more when it has started.
        """
        pod = pod or this_pod()
        is_in_it = self._hub.login.source == "pod" and pod == this_pod()
        line = command if isinstance(command, str) else shlex.join(command)
        options = ["-oLogLevel=ERROR", *(["-t"] if sys.stdin and os.isatty(0) and os.isatty(1) else [])]
        with ExitStack() as stack:
            # Before the wait, so that a machine that cannot connect takes nobody's turn.
            if key := stack.enter_context(AttachedKey(self._hub)) if is_in_it else None:
                line = in_folder(line)
            else:
                ssh_setup.write_config(self._hub, say)
            public_key = key.public if key else None
            job = self.start_interactive(
                "shell",
                gpu=gpu,
                pod=pod,
                python_env=activated() if is_in_it else None,
                duration=duration,
                priority=priority,
                public_key=public_key,
            )
            try:
                job = self._wait_for_shell(job, on_progress)
                if key:
                    arguments = key.ssh_command(str(job.address), line, options)
                else:
                    arguments = self.ssh_command(line, pod=rank_of(job.id, 0), options=options)
                code = subprocess.call(arguments, env=ssh_setup.environment(self._hub))
            except BaseException:
                with suppress(DevPodError):  # it also ends by itself, but later
                    self.cancel(job, wait=False)
                raise
        if code in _CUT_SHORT:
            self._say_why_it_ended(job)
        return code

    def _wait_for_shell(self, job: Job, on_progress: Callable[[Job], None]) -> Job:
        def is_pending(job: Job) -> bool:
            return not (job.finished or (job.state == "running" and job.address))

        job = self._watch(job, route("jobs", job.id), is_pending, on_progress)
        if job.finished:
            raise DevPodError(
                f"The shell did not start. {job.message or ''}".strip(), job.reason or "cannot_start"
            )
        on_progress(job)
        return job

    def _say_why_it_ended(self, job: Job) -> None:
        with suppress(DevPodError):
            job = self.cancel(job)
            if job.state != "succeeded" and job.message != "You cancelled it.":
                say(f"The shell has ended. {job.message or ''}".strip())
