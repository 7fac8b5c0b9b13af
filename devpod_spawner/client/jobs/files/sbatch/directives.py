"""The directives of a script that are still to be read. Each that is taken can set a job's option."""

from collections.abc import Callable
from typing import TypeVar

from .....agent.common.slurm_options import BadOption, whole_number
from ..job_file import JobFile
from ..tree import Problem
from .script import BatchScript

T = TypeVar("T")


class Directives:
    """Keeps each directive's line for errors and notes. What nobody takes stays in `unused`."""

    def __init__(self, script: BatchScript, job: JobFile) -> None:
        self.unused = dict(script.directives)
        self._all, self._job = script.directives, job

    def take(self, name: str, read: Callable[[str], T]) -> T | None:
        if name not in self.unused:
            return None
        try:
            return read(self.unused.pop(name)[0])
        except BadOption as error:
            raise Problem(self.line(name), str(error)) from None

    def number(self, name: str) -> int | None:
        return self.take(name, lambda value: whole_number(name, value))

    def text(self, name: str) -> str:
        """Its value, whether or not it has been taken."""
        return self._all.get(name, ("", 0))[0]

    def line(self, *names: str) -> int:
        """The line of the first of these that the script has."""
        return next((self._all[name][1] for name in names if name in self._all), 1)

    def set(self, option: str, value: object, *names: str) -> None:
        self._job.options[option], self._job.lines[option] = value, self.line(*names)

    def set_variable(self, variable: str, value: object, name: str) -> None:
        self._job.options.setdefault("env", {})[variable] = str(value)
        self._job.lines[f"env.{variable}"] = self.line(name)

    def note(self, name: str, message: str) -> None:
        self._job.note(self.line(name), f"--{name}", message)

    def problem(self, name: str, message: str) -> Problem:
        return Problem(self.line(name), message, f"--{name}")
