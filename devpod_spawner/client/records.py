"""The base of the client's results: reading them from JSON, and showing them as tables."""

import json
from collections.abc import Sequence
from dataclasses import FrozenInstanceError, asdict, astuple
from datetime import datetime
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar, get_args, get_type_hints

from .errors import DevPodError

R = TypeVar("R", bound="Record")


class Record:
    """The client's side of a result. Its fields come from a dataclass of `core.api.results`, which is mixed in.

    A subclass annotates again the fields that hold other results, to name the client's classes for them.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _fallbacks: ClassVar[dict[str, Any]] = {}
    """Values for required fields that the first release's hub does not send."""

    @cached_property
    def json(self) -> dict[str, Any]:
        """The hub's answer, with any fields that are newer than this client. For a changed copy, its fields."""
        return dict(json.loads(json.dumps(asdict(self), default=datetime.isoformat)))

    @classmethod
    def from_json(cls: type[R], answer: dict[str, Any]) -> R:
        """Read an answer. Unknown fields are left in `json`, and missing ones take their defaults."""
        try:
            sent = {name: _read(kind, answer[name]) for name, kind in cls._kinds().items() if name in answer}
            record = cls(**cls._fallbacks | sent)
        except (TypeError, ValueError) as error:
            message = f"The hub's answer is not a {cls.__name__} ({error!r}). Get the hub's own devpodctl."
            raise DevPodError(message, "bad_answer") from error
        vars(record)["json"] = answer
        return record

    @classmethod
    @cache
    def _kinds(cls) -> dict[str, Any]:
        """Each field's type, without any `list[...]` or `| None` around it."""
        hints = get_type_hints(cls)
        return {name: (*get_args(hints[name]), hints[name])[0] for name in cls.__dataclass_fields__}

    def __setattr__(self, name: str, value: object) -> None:
        """Let each field be set only once. The hub's dataclasses are not frozen, since it fills some in steps."""
        if name in vars(self) or name not in self.__dataclass_fields__:
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")

    def __hash__(self) -> int:
        return hash(astuple(self))

    def cells(self) -> dict[str, str]:
        """Headings and cells for a table, the most important first."""
        return {
            name: str(getattr(self, name)) for name, kind in self._kinds().items() if not _is_record(kind)
        }

    def _repr_html_(self) -> str:
        # A page or a report has no cells of its own making, and is mostly its lists.
        is_page = type(self).cells is Record.cells
        lists = [each for each in vars(self).values() if is_page and isinstance(each, Records)]
        return "".join(_html_table(each) for each in ([self], *lists) if each)


class Records(list[R]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return _html_table(self) if self else "<p>None.</p>"


def _is_record(kind: Any) -> bool:
    return hasattr(kind, "from_json")


def _read(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if _is_record(kind):
        return Records(map(kind.from_json, value)) if isinstance(value, list) else kind.from_json(value)
    if kind is datetime:
        return datetime.fromisoformat(str(value).replace("Z", "+00:00"))  # Python 3.10 knows no Z
    return value


def summaries(records: Sequence[Record]) -> tuple[list[str], list[list[str]]]:
    """Headings and rows, without the columns that are empty in every row."""
    rows = [record.cells() for record in records]
    # The longest row first, since trials that have ended have more columns than those that wait.
    every = dict.fromkeys(heading for row in sorted(rows, key=len, reverse=True) for heading in row)
    headings = [heading for heading in every if any(row.get(heading) for row in rows)]
    return headings, [[row.get(heading, "") for heading in headings] for row in rows]


def _html_table(records: Sequence[Record]) -> str:
    import html

    def line(tag: str, cells: list[str]) -> str:
        boxes = (f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(boxes)}</tr>"

    headings, rows = summaries(records)
    body = "".join(line("td", row) for row in rows)
    # The classes keep MathJax away from dollar signs in commands.
    table = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{table}<thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"
