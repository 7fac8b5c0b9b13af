"""Text that came from elsewhere: read strictly, and made safe to show."""

import json
import re
import sys

from .errors import DevPodError

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_DIRECTION_MARKS = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS + _DIRECTION_MARKS}


def printable(text: str) -> str:
    """One line in which nothing can move the cursor or command the terminal."""
    return text.translate(_ESCAPES)


def say(message: str) -> None:
    """Tell the user something on stderr, which leaves stdout to results."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


def stay_quiet(message: object) -> None:
    """Drop a progress report, for callers that want none."""


def read_utf8(content: bytes, source: str, reason: str = "not_utf8") -> str:
    """Decode UTF-8. An error gives the line and never what is there, since that may be a secret."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DevPodError(
            f"{source} is not UTF-8 text, at line {line}. Save it as UTF-8, not as UTF-16 (Unicode) or ANSI.",
            reason,
        ) from None


def decode(content: bytes, errors: str = "strict") -> str:
    """Text as any editor or PowerShell saves it, with plain line ends."""
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), errors))


def check_utf8(text: str, source: str) -> None:
    """Refuse an argument or a variable in which Python has kept bytes that are not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise DevPodError(
            f"{source} is not UTF-8 text. Convert it, or encode it with base64.", "not_utf8"
        ) from None
