"""Making a rerun's request: only what differs from the first run is sent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import DevPodError
from ..text import say
from ..transport.hub import Hub, route
from .files.job_file import JobFile
from .submission import Submission

_BESIDE_THE_CHANGES = ("profile", "profile_options", "idempotency_key")


class RerunSubmission(Submission):
    """One request to run a job again. It keeps the job's code, unless `snapshot` or `workdir` is given."""

    def __init__(
        self,
        hub: Hub,
        job_id: str,
        ways: Mapping[str, bool],
        command: str | Sequence[str] | None,
        file: JobFile,
        options: Mapping[str, Any],
    ) -> None:
        self._route, self._ways = route("jobs", job_id, "rerun"), [way for way in ways if ways[way]]
        self._job_id = job_id
        super().__init__(hub, command, file, options)

    def _check_whole(self) -> None:
        if "steps" in self._body:
            problem = (
                "A rerun takes no steps. To change one, rerun it by its own id, with the options that differ."
            )
            raise self._with_line(DevPodError(problem, "bad_usage", "steps"))

    def _choose_code_folder(self) -> Path | None:
        body = self._body
        if not body.keys() & {"snapshot", "workdir"}:
            return None
        has_pod, folder = "pod" in body, super()._choose_code_folder()
        if not has_pod:
            body.pop("pod", None)
        body["snapshot"] = None
        if "batch_script" not in body and "batch_script" in self._first_request:
            say("Note: it keeps the sbatch script as it was first sent. To read that again too, add: -f FILE")
        return folder

    def _choose_python_env(self, project: Path | None, files: Sequence[str] | None) -> None:
        # New code may have its first list of packages, as after a job that failed for the lack of one.
        may_get_one = files is not None and self._first_request and "python_env" not in self._first_request
        if self._python_env is not None or may_get_one:
            super()._choose_python_env(project, files)

    def _as_it_will_be(self) -> dict[str, Any]:
        return self._first_request | self._body

    @cached_property
    def _first_request(self) -> dict[str, Any]:
        try:
            return dict(self._hub.call("GET", route("jobs", self._job_id, "request")))
        except DevPodError as error:
            if error.reason != "is_a_pipeline":
                raise
            return {}

    def _request(self) -> dict[str, Any]:
        changes = dict(self._body)
        request = {key: changes.pop(key) for key in _BESIDE_THE_CHANGES if key in changes}
        return request | dict.fromkeys(self._ways, True) | ({"changes": changes} if changes else {})
