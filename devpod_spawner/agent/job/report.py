"""How a rank ended, as the hub reads it from the container's termination message."""

import contextlib
import json
import re

from devpod_spawner.agent.common import paths

MOST_MESSAGE_BYTES = 900  # escaping may double it, and Kubernetes keeps 4096 in all


class JobReport:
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
        with contextlib.suppress(OSError):
            paths.TERMINATION_LOG.write_bytes(_encoded(fields))


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
