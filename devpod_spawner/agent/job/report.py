"""How a rank ended and its results.json, as the hub reads them from the container's termination message."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from devpod_spawner.agent.common import paths

MOST_MESSAGE_BYTES = 900  # escaping may double it, and Kubernetes keeps 4096 in all
MOST_RESULTS_BYTES = 2000
MOST_FILE_BYTES = 4 * 1024 * 1024
_MOST_NAMED = 10


class JobReport:
    """The termination message. Its attributes are the JSON fields."""

    def __init__(self) -> None:
        self.at = 0.0
        self.signalled = False
        self.reason: str | None = None
        self.message: str | None = None
        self.results: dict[str, object] | None = None
        self.edited: str | None = None

    def write(self, **changes: object) -> None:
        fields = vars(self) | changes
        if fields["message"]:
            printable = re.sub(r"[\x00-\x1f]", " ", str(fields["message"])).encode(errors="replace")
            fields["message"] = printable[:MOST_MESSAGE_BYTES].decode(errors="ignore")
        encoded = json.dumps(fields, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
        with contextlib.suppress(OSError):
            paths.TERMINATION_LOG.write_bytes(encoded)


def read_results(file: Path, say: Callable[[str], None]) -> dict[str, object] | None:
    """Read results.json into a row of a table. A value that cannot go in one costs only itself."""
    if not file.is_file():
        return None
    try:
        # Numbers first, so that a long text cannot crowd out the figures that trials are compared by.
        values = dict(_flattened(_load(file), ""))
        by_worth = sorted(
            values, key=lambda name: (name.count("."), not isinstance(values[name], int | float))
        )
    except (OSError, ValueError, RecursionError) as error:
        say(f"{file.name} is left out: {error}.")
        return None
    kept, bytes_left = {}, MOST_RESULTS_BYTES - 1
    for name in by_worth:
        value = values[name]
        if isinstance(value, float) and not math.isfinite(value):
            value = json.dumps(value)  # JSON has no such number, and a blank would hide that it diverged
        if (size := _size(name, value)) <= bytes_left:
            kept[name], bytes_left = value, bytes_left - size
    if left_out := [name for name in values if name not in kept]:
        names = ", ".join(ascii(name[:60]) for name in left_out[:_MOST_NAMED])
        more = f" and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
        say(
            f"Of {file.name}, the job's record leaves out {names}{more}. It takes numbers and text, up to "
            f"{MOST_RESULTS_BYTES} bytes in all, and no lists. The file itself is whole."
        )
    return {name: kept[name] for name in values if name in kept}


def _load(file: Path) -> dict[str, object]:
    with file.open("rb") as opened:
        content = opened.read(MOST_FILE_BYTES + 1)
    if len(content) > MOST_FILE_BYTES:
        raise ValueError(f"it is over {MOST_FILE_BYTES >> 20} MiB")
    try:
        document = json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8, at byte {error.start + 1}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise ValueError('it must be a JSON object, such as {"loss": 0.12}')
    return document


def _flattened(entries: dict[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in entries.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}."[: MOST_RESULTS_BYTES + 1])
        else:
            yield prefix + name, value


def _size(name: str, value: object) -> int:
    """The bytes that a result takes in the report, or more than the limit if it cannot be stored."""
    if isinstance(value, list):
        return MOST_RESULTS_BYTES
    entry = json.dumps({name: value}, ensure_ascii=False, separators=(",", ":"))
    if "\\u0000" in entry or any("\ud800" <= character <= "\udfff" for character in entry):
        return MOST_RESULTS_BYTES
    return len(entry.encode()) - 1
