"""TLS that one thread may read while another writes."""

from __future__ import annotations

import io
import ssl
import sys
import threading
from functools import cache

from ..errors import DevPodError, cause_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Callable
    from typing import Any

    from _typeshed import WriteableBuffer

_RECEIVE_BYTES = 256 * 1024


@cache
def trust(ca_file: str | None) -> ssl.SSLContext:
    """The system's authorities, which SSL_CERT_FILE replaces, and those in `ca_file`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    if sys.platform != "win32" and not context.cert_store_stats()["x509"]:
        # Some Pythons, such as python.org's for macOS, come with no authorities.
        import certifi

        context.load_verify_locations(cadata=certifi.contents())
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else cause_of(error)
            raise DevPodError(f"Cannot use the CA file {ca_file}: {cause}.", "bad_ca_file") from error
    return context


class TlsStream(io.RawIOBase):
    """A TLS connection over a socket or another TlsStream. Only one thread at a time may call `sendall`.

    OpenSSL allows one caller at a time, so it works on memory under a lock, and waits outside it.
    """

    def __init__(self, carrier: socket.socket | TlsStream, host: str, ca_file: str | None) -> None:
        self._carrier = carrier
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = trust(ca_file).wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._read: Callable[..., Any] = self._tls.read  # its stub knows neither views nor counts
        self._lock = threading.Lock()
        self._received = memoryview(bytearray(_RECEIVE_BYTES))
        try:
            self._shake_hands()
        except ssl.SSLCertVerificationError as error:
            raise DevPodError(
                f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}. "
                "If it comes from a private CA, run: devpodctl login URL --ca-file FILE",
                "untrusted_certificate",
            ) from error
        except ssl.SSLError as error:
            if error.reason not in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
                raise
            message = f"{host} does not speak TLS on that port. Does its address start with http://?"
            raise DevPodError(message, "bad_url") from error

    def _shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._carrier.sendall(self._outgoing.read())
                if not self._receive():
                    raise ConnectionError("the connection closed during the TLS handshake") from None
            else:
                return  # the handshake's last message leaves with the first request

    def _receive(self) -> int:
        count = self._carrier.recv_into(self._received)
        with self._lock:
            return self._incoming.write(self._received[:count])

    def sendall(self, data: bytes) -> None:
        with self._lock:
            self._tls.write(data)
            encrypted = self._outgoing.read()
        self._carrier.sendall(encrypted)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        while True:
            try:
                return self._decrypt_into(memoryview(buffer))
            except ssl.SSLWantReadError:
                if not self._receive():
                    return 0

    def _decrypt_into(self, space: memoryview) -> int:
        """OpenSSL gives one record of 16 KiB at a time. This takes all that have come."""
        filled = 0
        with self._lock:
            try:
                while filled < len(space) and (count := self._read(len(space) - filled, space[filled:])):
                    filled += count
            except ssl.SSLWantReadError:
                if not filled:
                    raise
        return filled

    recv_into = readinto
