"""Tables that fit the terminal. In a pipe, nothing is cut."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from ..records import Record, summaries
from ..text import printable
from .terminal import styled

_GAP = "  "
# Free text may be shortened to this. Names and ids are never cut, because people copy them.
_SHORTEST = 16
_FREE_TEXT = {"Command", "Fingerprint", "Held by", "Image", "Model", "Nodes", "Note", "Title"}
_STATE_COLOURS = {
    "running": "green",
    "ready": "green",
    "succeeded": "green",
    "queued": "yellow",
    "starting": "yellow",
    "stopping": "yellow",
    "active": "green",
    "idle": "yellow",
    "failed": "red",
    "lost": "red",
}


def print_table(records: Sequence[Record], whole: str = "") -> None:
    print(*table_lines(records, whole), sep="\n")


def table_lines(records: Sequence[Record], whole: str = "") -> Iterator[str]:
    headings, rows = summaries(records)
    headings = list(map(printable, headings))
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    below, columns = [""] * len(rows), shutil.get_terminal_size().columns
    if sys.stdout.isatty():
        if whole in headings and _width(widths[: (column := headings.index(whole)) + 1]) > columns:
            below = [row.pop(column) for row in rows]
            del headings[column], widths[column]
        # A job's name is free text; a pod's or an image's comes first, and is what commands take.
        cuttable = [
            each in _FREE_TEXT or (each == "Name" and index > 0) for index, each in enumerate(headings)
        ]
        if whole in headings:
            cuttable[headings.index(whole)] = False
        widths = fit(widths, cuttable, columns)
    titles = _cells([each.upper() if each[:1].isupper() else each for each in headings], widths)
    yield styled(_GAP.join(titles).rstrip(), sys.stdout, bold=True)
    for row, note in zip(rows, below, strict=True):
        cells = _cells(row, widths)
        for index, heading in enumerate(headings[: len(cells)]):
            colour = _STATE_COLOURS.get(row[index].partition(" ")[0].rstrip(","))
            if colour and heading in ("State", "Activity"):
                cells[index] = styled(cells[index], sys.stdout, fg=colour)
        yield _GAP.join(cells).rstrip()
        for line in textwrap.wrap(note, max(columns - len(_GAP), 1), break_on_hyphens=False):
            yield _GAP + line


def _width(widths: list[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def fit(widths: list[int], cuttable: list[bool], columns: int) -> list[int]:
    """Return widths that fit: drop columns from the right, then shorten the widest free text."""

    def excess(widths: list[int]) -> int:
        return _width(widths) - columns

    least = [min(width, _SHORTEST) if cut else width for width, cut in zip(widths, cuttable, strict=True)]
    while len(least) > 1 and excess(least) > 0:
        least.pop()
    fitted = [min(width, columns) for width in widths[: len(least)]]
    while excess(fitted) > 0:
        fitted[max(range(len(fitted)), key=lambda index: fitted[index] - least[index])] -= 1
    return fitted


def _cells(row: list[str], widths: list[int]) -> list[str]:
    return [
        set_cell_size(cell, width) if cell_len(cell) <= width else set_cell_size(cell, width - 1) + "…"
        for cell, width in zip(row, widths, strict=False)
    ]
