"""Whether an ingress or a load balancer before the hub limits bodies, or cuts quiet streams."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

from .. import formats
from ..errors import DevPodError
from ..models.doctor import Finding
from ..transport.connection import Response
from ..transport.hub import Hub
from ..transport.network import connect
from .findings import Check

FRONT = Check("front")

# Jupyter pings its WebSockets every 30 s, and our own streams more often.
NEEDED_SECONDS = 35
# Past the 60 s of ingress-nginx, Traefik and AWS's load balancers.
DEEP_SECONDS = 65
_KIB, _MIB = 2**10, 2**20
_SENT_SIZES = (2 * _MIB, _MIB, 256 * _KIB, 64 * _KIB, 16 * _KIB)
_ANNOUNCED_SIZE = 64 * _MIB
_ANNOTATION = "nginx.ingress.kubernetes.io"
_RAISE_THE_SIZE = (
    f'The hub\'s operator can lift it. For ingress-nginx, add {_ANNOTATION}/proxy-body-size: "0" to '
    "ingress.annotations. In nginx it is client_max_body_size, and in Traefik a middleware's maxRequestBodyBytes."
)
_RAISE_THE_SILENCE = (
    f'The hub\'s operator can lift it. For ingress-nginx, add {_ANNOTATION}/proxy-read-timeout: "3600" to '
    "ingress.annotations. In nginx it is proxy_read_timeout, in Traefik respondingTimeouts.writeTimeout, on "
    "Google Cloud the BackendConfig's timeoutSec, and on AWS the load balancer's idle timeout."
)
_RAISE_THE_TIME = (
    "The hub's operator can lift it. In Traefik, set entryPoints.https.transport.respondingTimeouts.readTimeout "
    "to 1h; in z2jh that goes under proxy.traefik.extraStaticConfig."
)
_STOP_BUFFERING = (
    "The hub's operator must turn that off. In nginx, set proxy_buffering off. In Traefik, remove the buffering "
    "middleware."
)


class FrontCheck:
    """Sends large, slow and quiet requests where there may be a front. The long ones run beside other checks."""

    def __init__(self, hub: Hub, base: str, *, deep: bool) -> None:
        self._hub, self._url, self._host = hub, f"{base}hub/devpod/echo/", urlsplit(base).netloc
        self._seconds, self._deep = DEEP_SECONDS if deep else NEEDED_SECONDS, deep
        self._found: list[Finding] = []
        self._waits: list[threading.Thread] = []
        self._has_front = self._sees_a_front()
        # A load balancer that only passes bytes on leaves no trace.
        is_local = (urlsplit(base).hostname or "").endswith(("localhost", "127.0.0.1"))
        if self._has_front or (self._has_front is not None and deep and not is_local):
            for wait in (self._keep_quiet, self._send_slowly):
                self._waits.append(threading.Thread(target=wait, daemon=True))
                self._waits[-1].start()

    def findings(self, report: Callable[[str], None]) -> list[Finding]:
        if self._has_front is None:
            message = f"{self._host} does not answer the doctor's trial requests."
            return [FRONT.skipped("not_tried", message, "The hub may be older than this devpodctl.")]
        if not self._waits:
            return [FRONT.ok(f"No ingress was seen before {self._host}.")]
        report(f"Trying large, slow and quiet requests. This takes up to {self._seconds} s.")
        found = self._judge_sizes()
        for wait in self._waits:
            wait.join()
        more = "" if self._deep else f" --deep waits for {DEEP_SECONDS} s."
        message = f"{self._host} passes large requests, and slow and quiet ones for {self._seconds} s.{more}"
        return found + sorted(self._found, key=lambda each: each.reason) or [FRONT.ok(message)]

    def _sees_a_front(self) -> bool | None:
        with (
            suppress(OSError, DevPodError, ValueError, LookupError, TypeError),
            self._request("PUT", "body") as response,
        ):
            says_so = json.loads(response.body(_KIB))["front"]
            return bool(says_so) or not response.headers.get("server", "Tornado").startswith("Tornado")
        return None

    def _judge_sizes(self) -> list[Finding]:
        refused, passed = 0, 0
        for size in _SENT_SIZES:
            if not self._refuses(size):
                passed = size
                break
            refused = size
        if not refused and not self._refuses(_ANNOUNCED_SIZE):
            return []
        message = f"{self._host} refuses a request of {formats.size(refused or _ANNOUNCED_SIZE)}"
        if not passed:
            return [FRONT.fault("body_limit", f"{message}. Uploads and saves will fail.", _RAISE_THE_SIZE)]
        message += (
            f", and takes one of {formats.size(passed)}. devpodctl and JupyterLab send theirs in parts. "
            "Larger uploads to a web app in a pod, or by an older devpodctl, will fail."
        )
        return [FRONT.warning("body_limit", message, _RAISE_THE_SIZE)]

    def _refuses(self, size: int) -> bool:
        """Whether a body of this size is refused. A large one is only announced, which is enough for a front."""
        with suppress(OSError, DevPodError):
            if size in _SENT_SIZES:
                with self._request("PUT", "body", [bytes(size)], size) as response:
                    return response.status == 413
            with self._request("PUT", "body", size=size, timeout=2) as response:
                return response.status == 413
        return False

    def _keep_quiet(self) -> None:
        heard, began = b"", time.monotonic()
        with (
            suppress(OSError, DevPodError),
            self._request(
                "GET", f"quiet?seconds={self._seconds}", timeout=self._seconds + self._hub.timeout
            ) as response,
        ):
            for piece in response.pieces():
                if not heard and piece.startswith(b"begin") and time.monotonic() - began >= self._seconds:
                    message = (
                        f"{self._host} holds an answer back until it is whole, so logs cannot be followed."
                    )
                    self._found.append(FRONT.fault("streams_buffered", message, _STOP_BUFFERING))
                heard += piece
        if not heard.endswith(b"end\n"):
            self._found.append(judge_silence(self._host, min(time.monotonic() - began, self._seconds - 1)))

    def _send_slowly(self) -> None:
        began, answered = time.monotonic(), threading.Event()

        def trickle() -> Iterator[bytes]:
            for _second in range(self._seconds):
                yield b"."
                answered.wait(1)

        with (
            suppress(OSError, DevPodError),
            self._request("PUT", "body", trickle(), self._seconds) as response,
        ):
            if response.status == 200:
                return
        message = (
            f"{self._host} cuts a request that is still arriving after about {time.monotonic() - began:.0f} s. "
            "devpodctl and JupyterLab send theirs in parts. Slow uploads to a web app in a pod will fail."
        )
        self._found.append(FRONT.warning("slow_bodies_cut", message, _RAISE_THE_TIME))

    @contextmanager
    def _request(
        self, method: str, path: str, body: Iterable[bytes] = (), size: int = 0, timeout: float = 0
    ) -> Iterator[Response]:
        url = self._url + path
        with closing(connect(url, self._hub.login.ca_file, self._hub.timeout)) as connection:
            connection.socket.settimeout(timeout or self._hub.timeout)
            yield connection.request(method, url, {}, body, size)


def judge_silence(host: str, seconds: float) -> Finding:
    message = f"{host} cuts a stream that is quiet for about {seconds:.0f} s."
    if seconds < NEEDED_SECONDS - 3:
        return FRONT.fault(
            "quiet_streams_cut",
            f"{message} Notebooks, terminals, logs or SSH will be cut.",
            _RAISE_THE_SILENCE,
        )
    outcome = "Notebooks, logs and SSH keep theirs alive. A web app in a pod may lose its connection."
    return FRONT.warning("quiet_streams_cut", f"{message} {outcome}", _RAISE_THE_SILENCE)
