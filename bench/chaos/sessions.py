"""A user's SSH session, which stays open and echoes what is sent."""

import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from bench.chaos.records import POD_UID, Session

_SECONDS_FOR_AN_ECHO = 10


class Ssh:
    """Real OpenSSH, through `devpodctl proxy`. It connects again once its session has dropped."""

    def __init__(
        self, user: str, config: Path, environment: Callable[[], Mapping[str, str]], sessions: list[Session]
    ) -> None:
        self._user, self._config, self._environment, self._sessions = user, config, environment, sessions
        self._open: tuple[subprocess.Popen[str], Session] | None = None
        self._heard = threading.Condition()

    def echoes(self, host: str) -> bool:
        """Send a line, and return whether all that was sent has come back."""
        if not self._open or self._open[1].closed_at:
            self.close()
            self._open = self._connect(host)
        process, session = self._open
        assert process.stdin
        session.sent.append(line := secrets.token_hex(512))
        with suppress(OSError):
            print(line, file=process.stdin, flush=True)

        def has_all() -> bool:
            return len(session.received) >= len(session.sent)

        with self._heard:
            self._heard.wait_for(lambda: session.closed_at or has_all(), _SECONDS_FOR_AN_ECHO)
        return has_all()

    def close(self) -> None:
        if self._open:
            with suppress(OSError), self._open[0] as process:
                process.kill()

    def _connect(self, host: str) -> tuple[subprocess.Popen[str], Session]:
        process = subprocess.Popen(
            ("ssh", "-F", self._config, "-o", "BatchMode=yes", host, f"echo ${POD_UID}; exec cat"),
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        session = Session(self._user, heard_at=time.time())
        threading.Thread(target=self._listen, args=(process, session), daemon=True).start()
        return process, session

    def _listen(self, process: subprocess.Popen[str], session: Session) -> None:
        with suppress(ValueError):  # it was closed
            for line in process.stdout or ():
                with self._heard:
                    if session.pod:
                        session.received.append(line.strip())
                    else:
                        session.pod = line.strip()
                        self._sessions.append(session)
                    session.heard_at = time.time()
                    self._heard.notify()
        with self._heard:
            session.closed_at = time.time()
            self._heard.notify()
