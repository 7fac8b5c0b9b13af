"""The one reader of a sweep's values that come as text: `1e-3,1e-4`, `[1e-3, 1e-4]` or `0-9`."""

import re

from devpod_spawner.core.errors import Refusal, quoted

MOST_TRIALS = 1000
_MOST_CHARACTERS = 100_000
_PIECE = re.compile(r"""(?<![^\s,\[({])(?:"[^"]*"|'[^']*')|[^\s,\[\](){}]+|.""", re.DOTALL)
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_RANGE = re.compile(r"([0-9]{1,18}) *(-|\.\.) *([0-9]{1,18})")
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# Other tools' ways to write several values.
_SEVERAL = re.compile(
    rf"{_NUMBER}(?:(?: *(?:[-:;|\u2013\uff0c]|\.{{2,3}}|to) *| +){_NUMBER})+"
    r"|(?:\w+\.)?(?:a?range|choice|interval|(?:log_?)?uniform|(?:lin|log)space)\(.*\)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def read_values(name: str, text: str) -> list[str]:
    """Split a parameter's text into its values, at commas outside quotes and brackets."""
    if len(text) > _MOST_CHARACTERS:
        raise _refusal(name, f"has over {_MOST_CHARACTERS:,} characters. Give its values as a list.")
    items = _items(name, text)
    if len(items) == 1 and items[0][:1] in _CLOSERS and items[0].endswith(_CLOSERS[items[0][0]]):
        items = _items(name, items[0][1:-1])
    values: list[str] = []
    for item in items:
        if not item:
            raise _refusal(name, 'has an empty value. Remove the extra comma, or write "" for empty text.')
        if item in ("...", "\u2026"):
            raise _refusal(name, "has dots for values. List them all, or write whole numbers as 0-9.")
        if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
            values.append(item[1:-1])
        elif (span := _RANGE.fullmatch(item)) and not (len(items) > 1 and _is_no_range(span)):
            values += _whole_numbers(name, span, is_alone=len(items) == 1)
        else:
            values.append(item)
        if len(values) > MOST_TRIALS:
            raise _refusal(name, f"has over {MOST_TRIALS:,} values, which is the limit. Split the sweep.")
    return values


def check_sole_value(name: str, value: str) -> None:
    """Refuse a parameter's one value if it looks like several, which would run as one trial."""
    if len(value) < 200 and _SEVERAL.fullmatch(value) and not _DATE.fullmatch(value):
        raise _refusal(
            name,
            f"has the one value {quoted(value)}. Write several as {name}=1,2,3, or whole numbers as {name}=0-9 "
            f"(in a job file, `{name}: 0-9`). If it is one value, put it in the command itself.",
        )


def _items(name: str, text: str) -> list[str]:
    items: list[list[str]] = [[]]
    awaited: list[str] = []
    for piece in _PIECE.findall(text):
        if piece == "," and not awaited:
            items.append([])
            continue
        items[-1].append(piece)
        if piece in _CLOSERS:
            awaited.append(_CLOSERS[piece])
        elif piece in _CLOSERS.values() and (not awaited or awaited.pop() != piece):
            raise _refusal(
                name, f"has a {piece} that closes nothing. Remove it, or put that value in quotes."
            )
    if awaited:
        raise _refusal(name, f"lacks a {awaited[-1]}. Add it, or put that value in quotes.")
    texts = ["".join(item).strip() for item in items]
    return texts[:-1] if len(texts) > 1 and not texts[-1] else texts


def _is_no_range(span: re.Match[str]) -> bool:
    """Whether it only looks like a range, as does a month, 2024-01, or a split, 80-20."""
    return span[2] == "-" and int(span[1]) > int(span[3])


def _whole_numbers(name: str, span: re.Match[str], *, is_alone: bool) -> list[str]:
    first, last = int(span[1]), int(span[3])
    if first > last or (span[2] == "-" and not is_alone):
        numbers = f"{min(first, last)}..{max(first, last)}"
        raise _refusal(
            name, f'has {span[0]}. Write {numbers} for each of those numbers, or "{span[0]}" for that text.'
        )
    width = len(span[1]) if span[1].startswith("0") else 0
    return [str(number).zfill(width) for number in range(first, min(last, first + MOST_TRIALS) + 1)]


def _refusal(name: str, problem: str) -> Refusal:
    return Refusal("bad_sweep", f"The parameter {quoted(name)} {problem}", f"sweep.{name[:255]}")
