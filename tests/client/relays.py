"""What may stand between a laptop and a hub: a TLS front, a CONNECT proxy, an impatient load balancer."""

import base64
import select
import socket
import ssl
import threading
import time
from contextlib import ExitStack, suppress

import trustme

from sandbox.ports import LOOPBACK
from sandbox.relay import Forwarder, join


class PrivateCa:
    def __init__(self, folder):
        self._ca = trustme.CA()
        self.file = folder / "private ca.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def server_context(self, *hosts):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*hosts).configure_cert(context)
        return context


class Tap:
    """The client's end of a relayed connection. Subclasses watch or change what passes."""

    def __init__(self, near):
        self.near = near

    def recv(self, size):
        return self.near.recv(size)

    def sendall(self, data):
        self.near.sendall(data)

    def shutdown(self, how):
        self.near.shutdown(how)


class Relay(Forwarder):
    """Passes connections on to a loopback port. It can end TLS, and drop those that are silent for `idle_seconds`."""

    def __init__(self, target_port=None, *, tls=None, idle_seconds=None):
        self.target_port, self.idle_seconds, self._tls = target_port, idle_seconds, tls
        listener = socket.create_server((LOOPBACK, 0))
        self.port = listener.getsockname()[1]
        super().__init__(listener, (LOOPBACK, target_port))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
        self.drop_connections()

    def carry(self, near):
        with ExitStack() as stack:
            if self._tls:
                near = _SharedTls(stack.enter_context(self._tls.wrap_socket(near.dup(), server_side=True)))
            if self.idle_seconds:
                near = _IdleLimit(near, self.idle_seconds)
                stack.callback(near.ended.set)
            self.pass_on(near)

    def pass_on(self, near):
        join(near, (LOOPBACK, self.target_port))


class _SharedTls(Tap):
    """Lets one thread read while another writes. OpenSSL takes one caller at a time."""

    def __init__(self, near):
        super().__init__(near)
        self._lock = threading.Lock()
        near.setblocking(False)

    def recv(self, size):
        return self._when_ready(self.near.recv, min(size, 16 * 1024))

    def sendall(self, data):
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self.near.send, rest) :]

    def shutdown(self, how):
        socket.socket.shutdown(self.near, how)  # SSLSocket's own would end TLS in both directions

    def _when_ready(self, call, argument):
        while True:
            try:
                with self._lock:
                    return call(argument)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
                waiting = select.poll()
                is_reading = isinstance(error, ssl.SSLWantReadError)
                waiting.register(self.near, select.POLLIN if is_reading else select.POLLOUT)
                waiting.poll()


class _IdleLimit(Tap):
    def __init__(self, near, seconds):
        super().__init__(near)
        self.ended, self._last_traffic = threading.Event(), time.monotonic()
        threading.Thread(target=self._watch, args=(seconds,), daemon=True).start()

    def recv(self, size):
        data = self.near.recv(size)
        self._last_traffic = time.monotonic()
        return data

    def sendall(self, data):
        self._last_traffic = time.monotonic()
        self.near.sendall(data)

    def _watch(self, seconds):
        while not self.ended.wait(0.1):
            if time.monotonic() - self._last_traffic > seconds:
                with suppress(OSError):
                    self.shutdown(socket.SHUT_RDWR)
                return


class ConnectProxy(Relay):
    """Takes every host name for loopback, so a name that resolves nowhere proves that it was used."""

    def __init__(self, credentials=None, *, tls=None):
        self.credentials = credentials
        self.requests = []
        super().__init__(tls=tls)

    @property
    def hosts(self):
        return {request.split()[1].rpartition(":")[0] for request in self.requests}

    def pass_on(self, near):
        request = ""
        while not request.endswith("\r\n\r\n"):
            if not (data := near.recv(4096)):
                return
            request += data.decode()
        self.requests.append(request)
        if (
            self.credentials
            and f"Basic {base64.b64encode(self.credentials.encode()).decode()}" not in request
        ):
            near.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        join(near, (LOOPBACK, int(request.split()[1].rpartition(":")[2])))
