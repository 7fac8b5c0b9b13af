"""A kubelet device plugin that hands out simulated GPUs.

The real scheduler and kubelet do the counting. A container finds the ids it was given in
SIMULATED_GPUS, and the programs of driver/ where NVIDIA's would be. The few protobuf messages are
encoded by hand, which saves a code generator.
"""

import shutil
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from sandbox.cluster.gpus import PER_NODE, RESOURCE
from sandbox.process import wait_for

_SOCKET = "simulated.sock"
_DRIVER_IN_CONTAINERS = "/usr/local/nvidia/bin"
_READ_ONLY = bytes([3 << 3, 1])


def field(number: int, body: bytes | str) -> bytes:
    """Encode a string or a nested message."""
    data = body.encode() if isinstance(body, str) else body
    size, length = len(data), b""
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def values(message: bytes) -> Iterator[bytes]:
    """Decode a message that is one repeated field. Eight short ids need only one byte of length."""
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def _list_and_watch(request: bytes, context: object) -> Iterator[bytes]:
    yield b"".join(field(1, field(1, f"gpu{index}") + field(2, "Healthy")) for index in range(PER_NODE))
    threading.Event().wait()  # the end of the stream would mean that the devices are gone


def _allocate(driver: Path, request: bytes, context: object) -> bytes:
    mount = field(2, field(1, _DRIVER_IN_CONTAINERS) + field(2, str(driver)) + _READ_ONLY)
    return b"".join(
        field(
            1, field(1, field(1, "SIMULATED_GPUS") + field(2, b",".join(sorted(values(container))))) + mount
        )
        for container in values(request)
    )


def _install_driver(folder: Path) -> Path:
    """Copy the stand-in driver, so that any uid can run it whatever the checkout's umask was."""
    shutil.copytree(Path(__file__).with_name("driver"), folder, dirs_exist_ok=True)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    return folder


def serve(folder: Path) -> grpc.Server:
    kubelet = folder / "kubelet.sock"
    wait_for(kubelet.exists, "the kubelet")  # it empties the folder first
    driver = _install_driver(folder.parents[1] / "nvidia")
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(_list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(partial(_allocate, driver)),
    }
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{folder / _SOCKET}")
    server.start()
    with grpc.insecure_channel(f"unix:{kubelet}", [("grpc.default_authority", "localhost")]) as channel:
        register = channel.unary_unary("/v1beta1.Registration/Register")
        register(field(1, "v1beta1") + field(2, _SOCKET) + field(3, RESOURCE), wait_for_ready=True)
    return server


if __name__ == "__main__":
    servers = [serve(Path(folder)) for folder in sys.argv[1:]]
    servers[0].wait_for_termination()
