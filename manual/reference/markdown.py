"""The pieces of Markdown that the reference pages share."""

import html
import re
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or nothing if there are no rows."""
    lines = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    whole = (headings, ["---"] * len(headings), *lines) if lines else ()
    return "\n".join(f"| {' | '.join(row)} |" for row in whole)


def prose(text: str) -> str:
    """Escape what Markdown would take for its own, outside `code`."""
    return re.sub(r"(`[^`]*`)|([*\[]|<)", lambda found: found[1] or _escaped(found[2]), text)


def _escaped(character: str) -> str:
    return "&lt;" if character == "<" else f"\\{character}"


def code(text: str) -> str:
    """Return code for a table's cell, where GitHub and the site disagree on how to escape a bar in backticks."""
    return f"<code>{html.escape(text).replace('|', '&#124;')}</code>" if "|" in text else f"`{text}`"


def blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
