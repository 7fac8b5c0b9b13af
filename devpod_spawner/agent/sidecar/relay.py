"""Copying between a WebSocket and sshd.

Each direction blocks in a thread of its own and holds one chunk, so a slow reader slows the writer and
memory stays flat. Frames are read here, piece by piece, because the library buffers each one whole.
"""

import contextlib
import socket
import struct
import threading

from websockets.frames import CloseCode, Opcode, apply_mask  # type: ignore[attr-defined]

from devpod_spawner.agent.common.sockets import hang_up

CHUNK_BYTES = 128 * 1024
MOST_FRAME_BYTES = 1024 * 1024
MOST_CONTROL_BYTES = 125
CLOSING_SECONDS = 5
FIN, RESERVED, OPCODE = 0x80, 0x70, 0x0F
MASKED, LENGTH = 0x80, 0x7F


class BadFrame(Exception):
    """A frame that ends the WebSocket, with the close code to send."""

    def __init__(self, code: CloseCode) -> None:
        self.code = code


class Relay:
    """One connection's two directions. Run `from_client` and `to_client` in a thread each."""

    def __init__(self, client: socket.socket, sshd: socket.socket) -> None:
        self._client = client
        self._sshd = sshd
        self._sending = threading.Lock()
        self._close_code = CloseCode.NORMAL_CLOSURE
        self._client_done = threading.Event()

    def from_client(self) -> None:
        try:
            while self._read_frame():
                pass
        except BadFrame as error:
            self._close_code = error.code
        except (OSError, EOFError):
            pass
        finally:
            hang_up(self._sshd)
            self._client_done.set()

    def to_client(self) -> None:
        with contextlib.suppress(OSError):
            with contextlib.suppress(ConnectionResetError):
                while chunk := self._sshd.recv(CHUNK_BYTES):
                    self._send(Opcode.BINARY, chunk)
            self._send(Opcode.CLOSE, struct.pack("!H", self._close_code))
            # Closing first could reset the connection and lose the last bytes, with the exit status.
            self._client_done.wait(CLOSING_SECONDS)
        hang_up(self._client)
        hang_up(self._sshd)

    def _read_frame(self) -> bool:
        first, second = self._read(2)
        opcode, length = first & OPCODE, second & LENGTH
        if first & RESERVED or not second & MASKED:
            raise BadFrame(CloseCode.PROTOCOL_ERROR)
        extra = {126: 2, 127: 8}.get(length, 0)
        rest = self._read(extra + 4)
        length, mask = int.from_bytes(rest[:extra], "big") if extra else length, rest[extra:]

        if opcode in (Opcode.BINARY, Opcode.CONT):
            if length > MOST_FRAME_BYTES:
                raise BadFrame(CloseCode.MESSAGE_TOO_BIG)
            self._pass_on(length, mask)
            return True
        if opcode not in (Opcode.CLOSE, Opcode.PING, Opcode.PONG):
            raise BadFrame(CloseCode.UNSUPPORTED_DATA)
        if length > MOST_CONTROL_BYTES or not first & FIN:
            raise BadFrame(CloseCode.PROTOCOL_ERROR)
        payload = apply_mask(self._read(length), mask)
        if opcode == Opcode.PING:
            self._send(Opcode.PONG, payload)
        return opcode != Opcode.CLOSE

    def _pass_on(self, length: int, mask: bytes) -> None:
        while length:
            # Whole chunks keep the mask aligned, as their size is a multiple of four.
            chunk = apply_mask(self._read(min(length, CHUNK_BYTES)), mask)
            length -= len(chunk)
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                self._sshd.sendall(chunk)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._client.recv(count - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data

    def _send(self, opcode: Opcode, payload: bytes) -> None:
        if len(payload) < 126:
            header = struct.pack("!BB", FIN | opcode, len(payload))
        elif len(payload) < 2**16:
            header = struct.pack("!BBH", FIN | opcode, 126, len(payload))
        else:
            header = struct.pack("!BBQ", FIN | opcode, 127, len(payload))
        with self._sending:
            sent = self._client.sendmsg([header, payload])
            if sent < len(header) + len(payload):
                self._client.sendall((header + payload)[sent:])
