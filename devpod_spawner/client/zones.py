"""The user's time zone: that of TZ, or else the machine's."""

import os
import re
from datetime import timezone, tzinfo

# Rules that the C library reads by itself, such as CET-1CEST,M3.5.0,M10.5.0/3.
_RULES = r"(<[^>]+>|[A-Za-z]{3,})[+-]?\d.*"


def named_zone(name: str) -> tzinfo | None:
    """The zone with this name, or None if this machine does not know it."""
    if name.upper() in ("Z", "UTC", "GMT"):
        return timezone.utc
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        return None


def local_zone() -> tzinfo | None:
    """The user's zone. None stands for the C library's, as in `astimezone`.

    Raises LookupError for a TZ that is misspelt or has no data here, which that library takes for UTC.
    """
    name = os.environ.get("TZ", "").removeprefix(":")
    if not name or (os.path.isabs(name) and os.path.isfile(name)):
        return None
    zone = named_zone(name)
    if not zone and not re.fullmatch(_RULES, name):
        raise LookupError(name)
    return zone
