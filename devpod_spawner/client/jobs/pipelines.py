"""Making a pipeline's request from a job file or options that have `steps`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import DevPodError
from ..transport.hub import Hub
from .merging import merge
from .options import JobOptions, as_text
from .submission import Submission, read_file

if TYPE_CHECKING:
    from .code_snapshot import CodeSnapshot

_OF_THE_PIPELINE = ("name", "after", "after_any", "idempotency_key", "steps")
_OF_A_SWEEP = ("sweep", "trials", "best", "max_parallel")


def submission_of(
    hub: Hub, command: str | Sequence[str] | None, path: str | os.PathLike[str] | None, options: JobOptions
) -> Submission:
    """The request for a job, a sweep or a pipeline, whichever the file and the options describe."""
    file = read_file(path)
    is_pipeline = options.get("steps") is not None or "steps" in file.options
    return (PipelineSubmission if is_pipeline else Submission)(hub, command, file, options)


class PipelineSubmission(Submission):
    """One request for all of a pipeline's steps, which share one snapshot of the code."""

    _route = "pipelines"

    def _settle(self) -> None:
        whole, file = self._body, self._file
        if "command" in whole:
            problem = "A pipeline's commands are in its steps. Leave this one out."
            raise self._with_line(DevPodError(problem, "bad_usage", "command"))
        # Options beside the steps are their defaults, and only those from outside the file win over a step's own.
        is_from_file = "steps" not in self._flags
        shared, flags = (file.options, self._flags) if is_from_file else (whole, {})
        self._steps = []
        for place, step in enumerate(whole["steps"]):
            may_sweep = _is_sweep(step) or _is_sweep(shared) or not any(map(_is_sweep, whole["steps"]))
            for_it = partial(_for_step, place=place, may_sweep=may_sweep)
            options = merge(for_it(shared), step if is_from_file else as_text(step))
            if not options.get("command"):
                problem = f"The step {options.get('name', place + 1)} needs a command."
                raise super()._with_line(DevPodError(problem, "bad_usage", f"steps.{place}"))
            prefix = f"steps.{place}."
            own = {
                key.removeprefix(prefix): line for key, line in file.lines.items() if key.startswith(prefix)
            }
            lines = {key: line for key, line in file.lines.items() if key not in _OF_THE_PIPELINE} | own
            as_file = replace(file, options=options, lines=lines if is_from_file else {})
            self._steps.append(Submission(self._hub, None, as_file, for_it(flags)))
        self._body = {key: whole[key] for key in _OF_THE_PIPELINE if key in whole}
        self._body["steps"] = [step._body for step in self._steps]
        self._folder = next((step._folder for step in self._steps if step._folder), None)

    def _use(self, code_snapshot: CodeSnapshot) -> list[str]:
        return [note for step in self._steps if step._folder for note in step._use(code_snapshot)]

    def _with_line(self, error: DevPodError) -> DevPodError:
        top, place, *inner = *(error.field or "").split(".", 2), ""
        if top != "steps" or not inner or not inner[0]:
            return super()._with_line(error)
        message = error.message.removeprefix(f"steps.{place}.")
        located = self._steps[int(place)]._with_line(DevPodError(message, error.reason, inner[0]))
        return (
            error if located.message == message else DevPodError(located.message, error.reason, error.field)
        )


def _is_sweep(options: dict[str, Any]) -> bool:
    return bool(options.get("sweep") or options.get("trials"))


def _for_step(options: dict[str, Any], place: int, *, may_sweep: bool) -> dict[str, Any]:
    """Those of the whole pipeline's options that apply to one step. A booking is for the first."""
    left_out = [*_OF_THE_PIPELINE, *["at"] * bool(place), *(() if may_sweep else _OF_A_SWEEP)]
    return {key: value for key, value in options.items() if key not in left_out}
