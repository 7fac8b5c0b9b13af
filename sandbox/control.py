"""Commands to a running sandbox: one line of JSON each way on a Unix socket."""

import json
import socket
import socketserver
import struct
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sandbox.errors import SandboxError


class NotRunning(SandboxError):
    """No sandbox listens on the socket."""

    def __init__(self) -> None:
        super().__init__("The sandbox is not running. Start it with ./scripts/demo.")


def serve(path: Path, commands: Mapping[str, Callable[..., object]]) -> None:
    """Answer in the background, one command at a time."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            if not (line := self.rfile.readline()):
                return
            name, arguments = json.loads(line)
            try:
                answer = {"result": commands[name](**arguments)}
            except SandboxError as error:
                answer = {"error": str(error)}
            except Exception:
                answer = {"error": traceback.format_exc()}
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    path.unlink(missing_ok=True)
    server = socketserver.UnixStreamServer(str(path), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def call(path: Path, command: str, **arguments: object) -> Any:
    with _connect(path) as connection, connection.makefile("rb") as answers:
        try:
            connection.sendall(json.dumps([command, arguments]).encode() + b"\n")
            answer = json.loads(answers.readline())
        except (ConnectionError, json.JSONDecodeError):
            raise NotRunning from None
    if "error" in answer:
        raise SandboxError(answer["error"])
    return answer["result"]


def server_pid(path: Path) -> int:
    """The server's process id, as the caller's pid namespace numbers it."""
    with _connect(path) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])


def _connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except (FileNotFoundError, ConnectionError):
        connection.close()
        raise NotRunning from None
    return connection
