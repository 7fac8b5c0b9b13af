"""The words in which a notebook is told what became of its variables."""

import time
from collections.abc import Iterable, Mapping

from .store import LIBRARY_STATES, STALE, Contents, Save

MOST_LISTED = 40
USAGE = """\
%variables                  what was restored, and what could not be saved now
%variables save             save them now
%variables restore          restore the last save, over any variables of the same names
%variables restore earlier  restore the one before it
%variables forget           remove this notebook's saves
%variables off | on         for all the notebooks of this workspace; `off` also removes their saves"""


def count(names: Iterable[str]) -> str:
    number = sum(name != LIBRARY_STATES for name in names)
    return f"{number} variable{'' if number == 1 else 's'}"


def listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def when(save: Save) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(save.manifest["at"]))


def reasons(heading: str, failed: Mapping[str, str]) -> list[str]:
    """A line for each reason, with all the names that it cost."""
    names: dict[str, list[str]] = {}
    for name, reason in failed.items():
        names.setdefault(reason, []).append(name)
    return [f"{heading}: {', '.join(each)} ({reason})." for reason, each in names.items()]


def restored(
    save: Save, names: list[str], failed: Mapping[str, str], caveats: Mapping[str, list[str]]
) -> str:
    lines = [f"Restored {count(names)}, saved at {when(save)}{f': {listed(names)}' if names else ''}."]
    if save.manifest["interrupted"]:
        lines.append("A running cell was interrupted for the save, so its work may be half done.")
    if save.manifest.get("threads"):
        lines.append(
            "A thread was running the notebook's code during the save, so its work may be half done."
        )
    if save.marked(STALE) is not None:
        lines.append("Cells ran after that save, and what they changed is not in it.")
    lines += reasons("Not restored", failed)
    lines += [f"{caveat}: {listed(each)}." for caveat, each in caveats.items() if each]
    lines += [each for each in save.manifest.get("unseen", ()) if each not in lines]
    return "\n".join([*lines, "Modules were imported afresh. Restart the kernel for a clean one."])


def held(save: Save, reason: str) -> str:
    return (
        f"This notebook has {count(save.contents.names)} from {when(save)}, not restored because {reason}.\n"
        "To restore them, run: %variables restore"
    )


def surveyed(contents: Contents) -> str:
    first = f"{count(contents.names)} ({contents.size / 2**20:,.1f} MiB) can be saved."
    return "\n".join([first, *reasons("Cannot be saved", contents.unsaved)])
