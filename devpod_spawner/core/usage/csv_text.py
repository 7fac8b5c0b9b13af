"""CSV in which a spreadsheet finds no formula, whatever users have named things."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

Cell = str | int | float | bool | datetime | None

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A spreadsheet that splits at another sign than we do also ignores our quotes, so a cell may begin after one.
_BEFORE_A_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[-=+@\uff1d\uff0b\uff0d\uff20])")


def csv_text(headings: Sequence[str], rows: Iterable[Iterable[Cell]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_spelled, row) for row in rows)
    return text.getvalue()


def _spelled(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case bool():
            return "true" if cell else "false"
        case int():
            return str(cell)
        case float():
            return f"{cell:.6f}".rstrip("0").rstrip(".")
        case datetime():
            return cell.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return _BEFORE_A_FORMULA.sub(r"\1'", _CONTROLS.sub(" ", cell))
