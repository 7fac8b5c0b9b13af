"""The result of a sync."""

from dataclasses import dataclass

from .. import formats
from ..text import printable

_MAX_NAMED = 8


@dataclass(frozen=True)
class Synced:
    """What one sync did. Names are relative to the folder."""

    folder: str
    """Its path in the pod."""
    sent: list[str]
    removed: list[str]
    kept: list[str]
    """Left as the pod has them: only the pod changed them, or they are gone here and not sync's to remove."""
    conflicts: list[str]
    """Not sent, since the pod has a version of its own."""
    left_out: list[str]
    """What the ignore rules exclude. A folder's name ends in a slash."""

    def summary(self) -> str:
        counts = ((self.sent, "sent"), (self.removed, "removed"))
        done = ", ".join(
            f"{verb} {names[0] if len(names) == 1 else formats.count_of(len(names), 'file')}"
            for names, verb in counts
            if names
        )
        otherwise = "nothing sent" if self.conflicts else "up to date"
        return printable(f"{self.folder}: {done or otherwise}.")

    def warnings(self) -> list[str]:
        kept = [f"Left as the pod has them: {listed(self.kept)}"] if self.kept else []
        return kept + [self.conflict_message()] * bool(self.conflicts)

    def conflict_message(self) -> str:
        return (
            f"Not sent, since the pod has its own version: {listed(self.conflicts)}\n"
            "Fetch those with `devpodctl cp`, list them in .devpodignore, or replace them with --overwrite. "
            "That removes no folder with files in it."
        )


def listed(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return printable(", ".join(names[:_MAX_NAMED])) + (f" and {more:,} more" if more > 0 else "")
