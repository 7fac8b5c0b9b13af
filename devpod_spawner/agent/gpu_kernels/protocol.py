"""Jupyter's wire protocol, as the relay speaks it to JupyterLab and editors."""

import hmac
import json
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import Any

import zmq

from devpod_spawner.agent.gpu_kernels.link import CONTROL, IOPUB, SHELL, STDIN
from devpod_spawner.agent.gpu_kernels.loop import Frames, Loop, Socket

DELIMITER = b"<IDS|MSG>"
VERSION = "5.3"
# For a subscriber that has stopped reading.
MOST_QUEUED = 100_000

Json = dict[str, Any]


class Message:
    """A message's frames, each parsed when it is first needed. Raises ValueError if it is not one of Jupyter's."""

    def __init__(self, channel: bytes, frames: Frames) -> None:
        self.channel, self.frames = channel, frames
        at = frames.index(DELIMITER)
        self.route, (self.signature, *self.parts) = frames[:at], frames[at + 1 : at + 6]
        header = json.loads(self.parts[0])
        self.id: str = header.get("msg_id", "")
        self.kind: str = header.get("msg_type", "")

    @cached_property
    def parent(self) -> Json:
        return dict(json.loads(self.parts[1]))

    @cached_property
    def content(self) -> Json:
        return dict(json.loads(self.parts[3].decode(errors="replace")))

    @property
    def is_cell(self) -> bool:
        """Whether it runs a user's code. What editors and extensions run by themselves stays out of the history."""
        if self.kind != "execute_request":
            return False
        content = self.content
        return bool(
            content["code"].strip() and content.get("store_history", True) and not content.get("silent")
        )


class Frontend:
    """The kernel's five sockets. Each request that bears the connection file's signature goes to `on_request`."""

    def __init__(
        self, loop: Loop, connection: Mapping[str, Any], on_request: Callable[[Message], None]
    ) -> None:
        self.key: str = connection["key"]
        self.scheme: str = connection.get("signature_scheme", "hmac-sha256")
        self._session, self._on_request = uuid.uuid4().hex, on_request
        self._sockets: dict[bytes, Socket] = {}
        transport = connection.get("transport", "tcp")
        for channel in (IOPUB, SHELL, CONTROL, STDIN, b"hb"):
            self._sockets[channel] = bound = loop.context.socket(zmq.PUB if channel == IOPUB else zmq.ROUTER)
            if channel == IOPUB:
                bound.setsockopt(zmq.SNDHWM, MOST_QUEUED)
            else:
                bound.setsockopt(zmq.ROUTER_HANDOVER, True)  # a reloaded page connects under its old name
                loop.watch(
                    bound, bound.send_multipart if channel == b"hb" else partial(self._receive, channel)
                )
            port = connection[f"{channel.decode()}_port"]
            bound.bind(f"{transport}://{connection['ip']}{':' if transport == 'tcp' else '-'}{port}")

    def compose(self, channel: bytes, kind: str, content: Json, parent: Message | None = None) -> Message:
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": kind,
            "session": self._session,
            "username": "devpod",
            "date": datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+00:00", "Z"),
            "version": VERSION,
        }
        parts = [json.dumps(header).encode(), parent.parts[0] if parent else b"{}", b"{}"]
        parts.append(json.dumps(content).encode())
        route = [kind.encode()] if channel == IOPUB else parent.route if parent else []
        return Message(channel, [*route, DELIMITER, self._sign(parts), *parts])

    def is_for_us(self, message: Message) -> bool:
        """Whether the real kernel sent it for a request of the relay's own."""
        return message.parent.get("session") == self._session

    def send(self, message: Message) -> None:
        self._sockets[message.channel].send_multipart(message.frames)

    def publish(self, kind: str, content: Json, parent: Message | None) -> None:
        self.send(self.compose(IOPUB, kind, content, parent))

    def set_status(self, state: str, request: Message) -> None:
        self.publish("status", {"execution_state": state}, request)

    def warn(self, text: str, cell: Message) -> None:
        self.publish("stream", {"name": "stderr", "text": f"{text}\n"}, cell)

    def answer(self, request: Message, content: Json) -> None:
        """Deal with a request from its beginning to its end, as a kernel would."""
        self.set_status("busy", request)
        if content.get("status") == "error" and request.is_cell:
            self.publish("error", {key: content[key] for key in ("ename", "evalue", "traceback")}, request)
        if request.kind.endswith("_request"):
            kind = f"{request.kind.removesuffix('_request')}_reply"
            self.send(self.compose(request.channel, kind, content, request))
        self.set_status("idle", request)

    def _sign(self, parts: Frames) -> bytes:
        if not self.key:
            return b""
        return (
            hmac.digest(self.key.encode(), b"".join(parts), self.scheme.removeprefix("hmac-")).hex().encode()
        )

    def _receive(self, channel: bytes, frames: Frames) -> None:
        try:
            request = Message(channel, frames)
            if not hmac.compare_digest(request.signature, self._sign(request.parts)):
                return
            request.is_cell, request.content  # noqa: B018
        except (ValueError, LookupError, TypeError, AttributeError):
            return  # as a kernel does, where the relay's end would cost the GPU
        self._on_request(request)


def error(name: str, text: str) -> Json:
    """A reply's content for a failure."""
    return {"status": "error", "ename": name, "evalue": text, "traceback": [f"{name}: {text}"]}
