"""What a job file asks for, and where in the file it does."""

from dataclasses import dataclass, field
from typing import Any

from .sbatch.script import BatchScript


@dataclass(frozen=True)
class GpuNeed:
    """The GPUs that a madengine config asks for. It names a count and a vendor, where a job needs a type."""

    count: int
    resource: str | None
    line: int


@dataclass
class JobFile:
    """A job file's options, the line of each, and notes for its user."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    gpu_need: GpuNeed | None = None
    script: BatchScript | None = None
    """An sbatch script. Its options depend on the flags and the hub, so they are filled in later."""

    def note(self, line: int, key: str, message: str) -> None:
        self.notes.append(f"{self.name}, line {line}: {key}: {message}")

    def line_of(self, path: str) -> int | None:
        """The line of the option, or else of what holds it."""
        while path and path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines[path] if path else None
