"""Making a job's request from flags, a job file and the current folder."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...agent.common.scripts import ignored_directives, script_problem
from .. import formats, times
from ..errors import DevPodError, Unreachable
from ..models import Gpu, Job
from ..text import say
from ..transport.hub import OUTAGE_SECONDS, Hub
from . import python_env
from .files.job_file import GpuNeed, JobFile
from .merging import merge
from .options import as_text
from .variable_files import with_variables

if TYPE_CHECKING:
    from .code_snapshot import CodeSnapshot


class Submission:
    """One request for a job. Commands and sweeps that come as text are left for the hub to read."""

    _route = "jobs"

    def __init__(
        self, hub: Hub, command: str | Sequence[str] | None, file: JobFile, options: Mapping[str, Any]
    ) -> None:
        self._hub = hub
        self._flags = as_text({**options, "command": command or None})
        self._file = file
        if file.script:
            from .files.sbatch.importer import import_script

            import_script(file.script, file, self._flags, hub)
            say_notices(file.notes)
        self._body = merge(self._file.options, self._flags)
        for key in self._body.keys() & ("after", "after_any"):
            self._body[key] = _ids(self._body[key])
        self._settle()

    def _settle(self) -> None:
        """Turn the options into what the hub takes."""
        self._check_whole()
        if "command" in self._body:
            self._body["command"] = _as_meant(self._body["command"])
        self._resolve_start()
        if self._file.gpu_need:
            self._choose_gpus(self._file.gpu_need)
        self._folder = self._choose_code_folder()
        self._python_env: str | None = self._body.pop("python_env", None)
        if not self._folder:
            workdir = self._body.get("workdir") if "DEVPOD_POD" in os.environ else None
            self._choose_python_env(Path(workdir) if workdir else None, None)
        self._check_scripts()

    def _check_whole(self) -> None:
        if not self._body.get("command"):
            source = f"{self._file.name} names no command. " if self._file.name else ""
            raise DevPodError(f"{source}Put the command after --, as in: -- python train.py", "bad_usage")
        if self._body.get("requeue") is True:
            del self._body["requeue"]  # the default, and a hub of the first release refuses the key

    def _request(self) -> dict[str, Any]:
        return self._body

    def submit(self, on_progress: Callable[[str], None]) -> dict[str, Any]:
        if self._folder:
            on_progress(f"Taking a snapshot of {self._folder}")
            with self._freeze(self._folder) as code_snapshot:
                self._store(code_snapshot, on_progress)
        try:
            answer, told = post_once(self._hub, f"{self._route}?notices=first", self._request()), []
            if "manifests" in answer:  # the hub has notices, and has made no job yet
                say_notices(told := answer["warnings"])
                answer = post_once(self._hub, self._route, self._request())
        except DevPodError as error:
            raise self._with_line(error) from None
        say_notices(notice for notice in answer["notices"] if notice not in told)
        return answer

    def preview(self) -> list[dict[str, Any]]:
        if self._folder:
            with self._freeze(self._folder) as code_snapshot:
                say("\n".join([f"The snapshot of {self._folder}:", *code_snapshot.files.table()]))
        answer = self._dry_run()
        say_notices(answer["warnings"])
        return list(answer["manifests"])

    @contextmanager
    def _freeze(self, folder: Path) -> Iterator[CodeSnapshot]:
        from .code_snapshot import freeze

        with freeze(folder) as code_snapshot:
            for note in dict.fromkeys(self._use(code_snapshot)):
                say(f"Note: {note}")
            yield code_snapshot

    def _use(self, code_snapshot: CodeSnapshot) -> list[str]:
        """Have the job run in this snapshot, and return the notes about that."""
        self._body["snapshot"] = {"digest": code_snapshot.digest, **code_snapshot.git}
        self._choose_python_env(self._folder, [entry.name for entry in code_snapshot.files.entries])
        return list(code_snapshot.files.notes(self._body.get("command", [])))

    def _choose_python_env(self, project: Path | None, files: Sequence[str] | None) -> None:
        asked = self._as_it_will_be()
        try:
            command = asked.get("batch_script") or asked.get("command", "")
            chosen = python_env.choose(self._python_env, project, command, files)
        except DevPodError as error:
            raise self._with_line(error) from None
        if chosen is not None:
            self._body["python_env"] = chosen

    def _as_it_will_be(self) -> dict[str, Any]:
        return self._body

    def _dry_run(self) -> dict[str, Any]:
        try:
            return dict(self._hub.call("POST", self._route, self._request() | {"dry_run": True}))
        except DevPodError as error:
            raise self._with_line(error) from None

    def _store(self, code_snapshot: CodeSnapshot, on_progress: Callable[[str], None]) -> None:
        from .code_snapshot import store_in
        from .files_pod import FilesPod

        if self._hub.login.source == "pod" and (folder := os.environ.get("DEVPOD_SNAPSHOTS")):
            stored = store_in(folder, code_snapshot)
        else:
            self._dry_run()  # a typo should not cost an upload
            digest, stored = FilesPod(self._hub, on_progress).upload(code_snapshot)
            if digest != code_snapshot.digest:
                self._use(replace(code_snapshot, digest=digest))
        files = formats.count_of(code_snapshot.file_count, "file") + ", without .git" * bool(
            code_snapshot.git
        )
        on_progress(
            f"Snapshot stored: {files}, {formats.size(stored)} new"
            if stored
            else f"Snapshot unchanged: {files}"
        )

    def _check_scripts(self) -> None:
        folder = self._folder or (os.environ.get("DEVPOD_POD") and self._body.get("workdir"))
        command, has_launcher = self._body.get("command"), self._body.get("launcher", "plain") != "plain"
        if (
            folder
            and command
            and (problem := script_problem(command, str(folder), has_launcher=has_launcher))
        ):
            raise DevPodError(problem, "bad_command", "command")
        if folder and command and (note := ignored_directives(command, str(folder))):
            say(f"Note: {note}")

    def _resolve_start(self) -> None:
        if "at" in self._body:
            try:
                self._body["at"] = times.start_time(self._body["at"])
            except DevPodError as error:
                reason = error.reason if "at" in self._flags else "bad_job_file"
                raise self._with_line(DevPodError(error.message, reason, error.field)) from None

    def _choose_code_folder(self) -> Path | None:
        """Sets `workdir` and `pod`, and returns the folder to freeze, if any."""
        body, in_pod = self._body, os.environ.get("DEVPOD_POD")
        wanted, workdir = body.pop("snapshot", None), body.get("workdir")
        if wanted and workdir:
            raise DevPodError("A job runs in a snapshot or in a workdir. Give only one.", "bad_usage")
        if in_pod:
            body.setdefault("pod", in_pod)
        if wanted is None and not workdir:
            # Several nodes with scratch disks may have no workspace.
            wanted = not in_pod or bool(body.get("scratch") and body.get("nodes", 1) > 1)
            if wanted and not in_pod and Path.home().resolve().is_relative_to(Path.cwd().resolve()):
                say("Note: your whole home folder is not uploaded, so the job runs in your workspace.")
                wanted = False
        if wanted:
            return Path.cwd().resolve()
        if in_pod:
            body["workdir"] = os.path.abspath(workdir or os.curdir)
        elif workdir and not workdir.startswith("/"):
            disks = {disk["name"]: disk["mount_path"] for disk in self._hub.call("GET", "disks")}
            body["workdir"] = posixpath.normpath(posixpath.join(disks.get("workspace", ""), workdir))
        return None

    def _choose_gpus(self, need: GpuNeed) -> None:
        body, name = self._body, self._file.name
        if not need.count:
            body.setdefault("gpu", "cpu")
        kind, _, count = str(body.get("gpu", "")).lower().partition(":")
        is_one_for_each = body.get("nproc_per_node") == need.count and "nproc_per_node" not in self._flags
        if is_one_for_each and count not in ("", str(need.count)):
            say(f"Note: {name}: nproc_per_node: It follows the count in your --gpu.")
            del body["nproc_per_node"]
        if "image" not in body:
            say(f"Note: {name} names no image, so the usual one is used. To choose: --image")
        if kind == "cpu":
            return
        offered = [Gpu.from_json(each) for each in self._hub.call("GET", "gpus")]
        if not kind:
            fitting = [gpu for gpu in offered if need.resource in (None, gpu.resource)] or offered
            if len(fitting) != 1:
                choices = ", ".join(gpu.name for gpu in fitting) or "cpu"
                raise DevPodError(f"{name} names no GPU type. Add --gpu with one of: {choices}.", "bad_usage")
            kind = fitting[0].name
        body["gpu"] = f"{kind}:{count or need.count}"
        if any(gpu.name == kind and need.resource not in (None, gpu.resource) for gpu in offered):
            say(f"Note: {name}, line {need.line}: gpu_vendor: Not used: {kind} is not {need.resource}.")

    def _with_line(self, error: DevPodError) -> DevPodError:
        """Put the file's name and line before the hub's error, unless a flag gave that value."""
        option, _, inner = (error.field or "").partition(".")
        given = self._flags.get(option)
        from_flag = given is not None and (not isinstance(given, dict) or inner.partition(".")[0] in given)
        if from_flag or not (line := self._file.line_of(error.field or "")):
            return error
        key = "" if error.message.startswith(str(error.field)) else f"{error.field}: "
        return DevPodError(f"{self._file.name}, line {line}: {key}{error.message}", error.reason, error.field)


def read_file(path: str | os.PathLike[str] | None) -> JobFile:
    """Read a job file, if one is given, and say its notes."""
    if not path:
        return JobFile("")
    from .files.loading import load

    file = load(os.fspath(path))
    file.options = with_variables(file.options)
    if "steps" in file.options:
        file.options["steps"] = list(map(with_variables, file.options["steps"]))
    for note in file.notes:
        say(f"Note: {note}")
    return file


def _ids(jobs: Job | str | Iterable[Job | str]) -> list[str]:
    """The ids of one job or several. A text may list them with commas."""
    every = [jobs] if isinstance(jobs, (Job, str)) else jobs
    texts = (each.id if isinstance(each, Job) else str(each) for each in every)
    return [name.strip() for text in texts for name in text.split(",")]


def say_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        say(f"Note: {formats.with_local_times(notice)}")


def _as_meant(command: str | list[str]) -> str | list[str]:
    """Take a lone word with spaces for a whole command in quotes, unless it is the path of a program."""
    if isinstance(command, str):
        return command
    [first, *rest] = words = rejoin_placeholders(command)
    is_path = os.path.exists(first) or re.fullmatch(r"/(?:[\w.-]+(?: \w+)*/)+[\w.-]+", first)
    return first if not rest and re.search(r"\s", first) and not is_path else words


def rejoin_placeholders(words: list[str]) -> list[str]:
    """Join the three words that a shell makes of an unquoted `{{ lr }}`."""
    joined: list[str] = []
    for word in words:
        if word.startswith("}}") and len(joined) > 1 and joined[-2].endswith("{{"):
            joined[-2:] = [f"{joined[-2]} {joined[-1]} {word}"]
        else:
            joined.append(word)
    return joined


def post_once(hub: Hub, path: str, body: dict[str, Any]) -> dict[str, Any]:
    """POST with an idempotency key, so that a request whose answer was lost is repeated and makes one job."""
    body = {"idempotency_key": os.urandom(16).hex(), **body}
    deadline = None
    while True:
        try:
            return dict(hub.call("POST", path, body))
        except Unreachable as error:
            if deadline is None and error.reason == "cannot_connect":
                raise
            deadline = deadline or time.monotonic() + OUTAGE_SECONDS
            if time.monotonic() > deadline:
                advice = "The job may have been submitted. To check: devpodctl jobs"
                raise Unreachable(f"{error.message}\n{advice}", error.reason) from error
        time.sleep(1)
