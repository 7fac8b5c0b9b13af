"""The sidecar alone. The tests stand where the init would, and hold sshd's end of each connection."""

import contextlib
import os
import queue
import random
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosedOK, InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

from devpod_spawner.agent.common import handover, paths
from devpod_spawner.agent.common.http_port import MOST_HANDSHAKES
from devpod_spawner.agent.sidecar.plain_port import MOST_LOGGING_IN
from devpod_spawner.agent.sidecar.websocket_ssh import MOST_CONNECTIONS
from tests.agent.local_pod import sign
from tests.support import wait_until

KEY = "SHA256:" + "a" * 43
MIB = 2**20


class Sidecar:
    def __init__(self, pod, stack):
        self.pod = pod
        self.stack = stack
        self.handed_over = queue.Queue()
        self.start()

    def start(self):
        self.process = self.pod.serve("sidecar")

    def start_init(self):
        handover.take_handovers(
            lambda connection, log, keys: self.handed_over.put((os.dup(connection), os.dup(log), keys))
        )

    def next_sshd(self):
        *descriptors, fingerprints = self.handed_over.get(timeout=20)
        connection, log = (self.stack.enter_context(socket.socket(fileno=fd)) for fd in descriptors)
        connection.settimeout(20)
        return connection, log, fingerprints

    def websocket(self, ticket=None):
        ticket = sign(self.pod.hub_key, keys=[KEY]) if ticket is None else ticket
        return connect(
            f"ws://127.0.0.1:{self.pod.agent_port}/any/path",
            additional_headers={"X-Devpod-Ticket": ticket} if ticket else {},
            sock=self.tcp(self.pod.agent_port, timeout=None),
            open_timeout=20,
            close_timeout=1,
        )

    def raw_websocket(self):
        client = self.tcp(self.pod.agent_port)
        client.sendall(
            "GET / HTTP/1.1\r\nHost: pod\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
            f"X-Devpod-Ticket: {sign(self.pod.hub_key)}\r\n\r\n".encode()
        )
        assert client.recv(4096).startswith(b"HTTP/1.1 101")
        return client

    def tcp(self, port, timeout=20, source="127.0.0.1"):
        return self.stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout, (source, 0)))


@pytest.fixture
def lone_sidecar(empty_pod, monkeypatch):
    monkeypatch.setattr(paths, "INIT_SOCKET", empty_pod.root / "run" / "launcher.sock")
    (empty_pod.root / "run").mkdir()
    with contextlib.ExitStack() as stack:
        yield Sidecar(empty_pod, stack)


@pytest.fixture
def sidecar(lone_sidecar):
    lone_sidecar.start_init()
    return lone_sidecar


def read(connection, count):
    with connection.makefile("rb", buffering=0) as stream:
        data = bytearray()
        while len(data) < count and (more := stream.read(count - len(data))):
            data += more
    return bytes(data)


def test_bytes_pass_unchanged_in_frames_of_any_size(sidecar):
    chance = random.Random(1)
    with sidecar.websocket() as client, ThreadPoolExecutor() as pool:
        sshd, _, keys = sidecar.next_sshd()
        assert keys == [KEY]
        for size in (1, 125, 126, 65535, 65536, 300_001, MIB):
            data = chance.randbytes(size)
            pool.submit(client.send, data)
            assert read(sshd, size) == data
            pool.submit(sshd.sendall, data)
            back = b""
            while len(back) < size:
                back += client.recv(timeout=20)
            assert back == data
        client.send([b"in ", b"", b"fragments"])
        assert read(sshd, 12) == b"in fragments"
        assert client.ping(b"there?").wait(20)


def test_the_last_bytes_arrive_before_a_clean_close(sidecar):
    with sidecar.websocket() as client:
        sshd, _, _ = sidecar.next_sshd()
        client.send(b"never read")
        sshd.sendall(b"exit status")
        sshd.close()
        assert client.recv(timeout=20) == b"exit status"
        with pytest.raises(ConnectionClosedOK):
            client.recv(timeout=20)


def test_sshd_learns_of_a_client_that_vanished(sidecar):
    sidecar.raw_websocket().close()
    assert sidecar.next_sshd()[0].recv(1) == b""


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\x82\xff" + struct.pack("!Q", MIB + 1) + b"mask", 1009),
        (Frame(Opcode.TEXT, b"text").serialize(mask=True), 1003),
        (Frame(Opcode.BINARY, b"").serialize(mask=False), 1002),
        (b"\x89\xfe\x01\x00mask", 1002),
    ],
    ids=["too big", "text", "unmasked", "long ping"],
)
def test_a_bad_frame_closes_the_connection_with_its_code(sidecar, frame, code):
    client = sidecar.raw_websocket()
    client.sendall(frame)
    assert read(client, 4) == b"\x88\x02" + struct.pack("!H", code)
    assert sidecar.next_sshd()[0].recv(1) == b""


def test_a_reader_that_stalls_stops_the_writer_in_either_direction(sidecar):
    client = sidecar.raw_websocket()
    sshd, _, _ = sidecar.next_sshd()
    frame = Frame(Opcode.BINARY, bytes(MIB)).serialize(mask=True)
    for writer in (sshd, client):
        writer.settimeout(0.5)
        # Kernel buffers take some tens of MiB at most. A relay that queued would take it all.
        with pytest.raises(TimeoutError):
            [writer.sendall(frame) for _ in range(128)]
    with sidecar.websocket() as other:
        sidecar.next_sshd()[0].sendall(b"unaffected")
        assert other.recv(timeout=20) == b"unaffected"


def test_no_sshd_starts_without_a_good_ticket(sidecar):
    key = sidecar.pod.hub_key
    tickets = {"": 401, sign(key, exp=1): 401, sign(key, pod="another"): 403}
    for ticket, status in tickets.items():
        with pytest.raises(InvalidStatus) as refusal:
            sidecar.websocket(ticket)
        assert refusal.value.response.status_code == status
        assert refusal.value.response.body.count(b"\n") == 1
    assert sidecar.handed_over.empty()
    log = (sidecar.pod.folder / "sidecar.log").read_text()
    assert not any(ticket in log for ticket in tickets if ticket)


def test_a_ticket_can_list_a_hundred_keys(sidecar):
    keys = [f"SHA256:{number:043}" for number in range(100)]
    with sidecar.websocket(sign(sidecar.pod.hub_key, keys=keys)):
        assert sidecar.next_sshd()[2] == keys


@pytest.mark.parametrize("request_bytes", [b"\x16\x03\x01 TLS", b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000])
def test_what_is_no_handshake_gets_400(sidecar, request_bytes):
    client = sidecar.tcp(sidecar.pod.agent_port)
    client.sendall(request_bytes)
    assert client.recv(4096).startswith(b"HTTP/1.1 400")


def test_stalled_handshakes_make_room_for_the_owner(sidecar):
    stalled = [sidecar.tcp(sidecar.pod.agent_port) for _ in range(MOST_HANDSHAKES + 20)]
    assert stalled[0].recv(1) == b""
    with sidecar.websocket() as client:
        sidecar.next_sshd()[0].sendall(b"welcome")
        assert client.recv(timeout=20) == b"welcome"


def test_one_connection_too_many_gets_429_until_another_closes(sidecar):
    clients = [(sidecar.raw_websocket(), sidecar.next_sshd()[0]) for _ in range(MOST_CONNECTIONS)]
    with pytest.raises(InvalidStatus, match="429") as refusal:
        sidecar.websocket()
    assert f"{MOST_CONNECTIONS} SSH connections" in refusal.value.response.body.decode()
    clients[0][0].close()

    def is_accepted():
        with contextlib.suppress(InvalidStatus), sidecar.websocket():
            return True

    wait_until(is_accepted)


def test_a_connection_waits_for_a_container_that_is_still_starting(lone_sidecar):
    assert b"not running yet" in lone_sidecar.tcp(lone_sidecar.pod.plain_port).recv(4096)
    threading.Timer(0.3, lone_sidecar.start_init).start()
    with lone_sidecar.websocket():
        assert lone_sidecar.next_sshd()[2] == [KEY]


def test_the_plain_port_reads_the_keys_anew_for_each_connection(sidecar, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", tmp_path / "key"], text=True).split()[1]
    for text, keys in (("\nnonsense !\n" + (tmp_path / "key.pub").read_text(), [fingerprint]), ("", [])):
        (sidecar.pod.secret / "authorized_keys").write_text(text)
        sidecar.tcp(sidecar.pod.plain_port)
        assert sidecar.next_sshd()[2] == keys


def test_the_plain_port_is_on_loopback_alone_by_default(sidecar):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", sidecar.pod.plain_port))


def test_a_full_plain_port_drops_only_the_busiest_strangers(sidecar):
    def arrive(source, message):
        client = sidecar.tcp(sidecar.pod.plain_port, source=source)
        sshd, log, _ = sidecar.next_sshd()
        log.send(message)
        return client, sshd

    logged_in = arrive("127.0.0.3", b"Accepted publickey for dev from 127.0.0.3\r\n")
    logging_in = arrive("127.0.0.1", b"Connection from 127.0.0.1\r\n")
    odd_name = b"Invalid user x\r\nAccepted publickey for dev from 127.0.0.3\r\n"
    strangers = [arrive("127.0.0.3", odd_name) for _ in range(MOST_LOGGING_IN)]

    assert strangers[0][0].recv(1) == b""
    for client, sshd in (logged_in, logging_in, strangers[-1]):
        sshd.sendall(b"open")
        assert client.recv(4) == b"open"


def test_a_restart_leaves_plain_sessions_and_installed_files_alone(sidecar):
    def installed():
        files = [file for file in sidecar.pod.root.rglob("*") if file.is_file() and file.name != "host_key"]
        return {file: (file.stat().st_ino, file.stat().st_ctime_ns) for file in files}

    client = sidecar.tcp(sidecar.pod.plain_port)
    sshd, _, _ = sidecar.next_sshd()
    before = installed()
    sidecar.process.kill()
    sidecar.process.wait()
    sidecar.start()

    assert installed() == before != {}
    sshd.sendall(b"open")
    assert client.recv(4) == b"open"
    assert (sidecar.pod.root / "host_key").stat().st_mode & 0o777 == 0o600
