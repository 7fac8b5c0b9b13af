"""What would go if a job's outputs were removed."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class RemovableOutputs:
    """A job's output folders, and the other jobs whose work they hold, as after a resume."""

    folders: dict[str, str]
    """By the id that the files pod knows each by."""
    shared_with: list[str]
