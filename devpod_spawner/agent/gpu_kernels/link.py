"""The one connection between a relay and its host, which CurveZMQ encrypts.

The relay listens. Only who knows its public key can connect, and that key is the job's secret.
A message's first frame names one of Jupyter's channels, and the rest is passed on untouched, or else it names an event:

| From  | Event      | Means                                                                     |
| host  | `hello`    | It has connected, and runs no kernel                                      |
| relay | `start`    | Start a kernel                                                            |
| relay | `notebook` | The notebook has a new name                                               |
| relay | `mark`     | Tell the job's idle probe of activity                                     |
| relay | `signal`   | Interrupt the kernel                                                      |
| relay | `ask`      | A request of agent/variables/kernel.py, to which the host sends `answer`  |
| relay | `end`      | The kernel has been told to shut down. With `stay`, wait for a new relay  |
| relay | `stop`     | Save the variables and end, as at SIGTERM. The host sends `stopping`      |
| host  | `ended`    | The kernel is gone or about to be, with the `save` or the exit `code`     |
"""

import contextlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import zmq

from devpod_spawner.agent.gpu_kernels.loop import Frames, Loop

SHELL, CONTROL, STDIN, IOPUB = b"shell", b"control", b"stdin", b"iopub"
CHANNELS = (SHELL, CONTROL, STDIN, IOPUB)
# The job's network policy may come a moment late, and TCP's own second try would take a second.
CONNECT_MILLISECONDS = 250
RECONNECT_MILLISECONDS = 10
KEEPALIVE_SECONDS = 60


class Endpoint(NamedTuple):
    """Where a relay listens, and its keys."""

    port: int
    public_key: str
    secret_key: str

    @classmethod
    def new(cls) -> "Endpoint":
        public, secret = zmq.curve_keypair()
        return cls(0, public.decode(), secret.decode())


class Link:
    """One end of the connection. An event calls the method `on_EVENT` of `listener`."""

    def __init__(self, loop: Loop, listener: object, on_message: Callable[[bytes, Frames], None]) -> None:
        self._loop, self._listener, self._on_message = loop, listener, on_message
        self._socket = loop.context.socket(zmq.DEALER)
        self._socket.setsockopt(zmq.IPV6, True)
        self._socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
        self._socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, KEEPALIVE_SECONDS)
        loop.watch(self._socket, self._receive)

    def listen(self, endpoint: Endpoint) -> Endpoint:
        """Listen on the endpoint's port, or on any if that is 0. Raises ZMQError if it is taken."""
        self._socket.setsockopt(zmq.CURVE_SERVER, True)
        self._socket.setsockopt_string(zmq.CURVE_SECRETKEY, endpoint.secret_key)
        self._socket.bind(f"tcp://*:{endpoint.port or '*'}")
        return endpoint._replace(port=int(self._socket.getsockopt_string(zmq.LAST_ENDPOINT).split(":")[-1]))

    def connect(self, address: str, port: int, relays_key: str, on_change: Callable[[bool], None]) -> None:
        """Keep trying to connect. `on_change` hears of each connection and each break."""
        own = Endpoint.new()
        self._socket.setsockopt_string(zmq.CURVE_SERVERKEY, relays_key)
        self._socket.setsockopt_string(zmq.CURVE_PUBLICKEY, own.public_key)
        self._socket.setsockopt_string(zmq.CURVE_SECRETKEY, own.secret_key)
        self._socket.setsockopt(zmq.CONNECT_TIMEOUT, CONNECT_MILLISECONDS)
        self._socket.setsockopt(zmq.RECONNECT_IVL, RECONNECT_MILLISECONDS)

        def note(event: Frames) -> None:
            self._loop.drain(self._socket)  # the relay's last words
            on_change(memoryview(event[0])[:2].cast("H")[0] == zmq.EVENT_HANDSHAKE_SUCCEEDED)

        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        self._loop.watch(self._socket.get_monitor_socket(events), note)
        self._socket.connect(f"tcp://[{address}]:{port}" if ":" in address else f"tcp://{address}:{port}")

    def has_peer(self) -> bool:
        """For the end that listens. What a peer sent before it left is handled first."""
        if self._socket.poll(0, zmq.POLLOUT):
            return True
        self._loop.drain(self._socket)
        return False

    def send(self, channel: bytes, frames: Frames) -> None:
        if not self._socket.closed:
            with contextlib.suppress(zmq.Again):  # the peer has gone, which the next tick sees
                self._socket.send_multipart([channel, *frames], zmq.NOBLOCK)

    def tell(self, event: str, **fields: Any) -> None:
        self.send(event.encode(), [json.dumps(fields).encode()])

    def close(self) -> None:
        self._loop.close(self._socket)

    def _receive(self, frames: Frames) -> None:
        if frames[0] in CHANNELS:
            self._on_message(frames[0], frames[1:])
        else:
            getattr(self._listener, f"on_{frames[0].decode()}")(**json.loads(frames[1]))
