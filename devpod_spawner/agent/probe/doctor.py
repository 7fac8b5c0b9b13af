"""What the probe pods of `devpodctl doctor --deep` run. Each prints lines of JSON, which the hub judges."""

import ctypes
import json
import os
import select
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from devpod_spawner.agent.common.gpu_driver import add_driver_paths, closed_devices, device_files
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.common.sockets import listen_everywhere
from devpod_spawner.agent.probe.gpu_reader import Reader

_CONNECT_SECONDS = 1.0
_PAUSE_SECONDS = 0.3


def run_probe(arguments: list[str]) -> int:
    match arguments:
        case ["gpus"]:
            return report_gpus()
        case ["listen", *ports]:
            return listen([*map(int, ports)])
        case ["knock", address, *ports]:
            return knock(address, [*map(int, ports)])
    log("usage: devpod-agent doctor gpus | listen PORT... | knock ADDRESS PORT...")
    return 2


def report_gpus() -> int:
    environment = dict(os.environ)
    add_driver_paths(environment)
    if environment != dict(os.environ):
        # As a user's programs have them. The loader reads its path only as a process starts.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    reader = Reader()
    reading = reader.answer()
    facts = {name: reading[name] for name in ("listed", "problem")}
    if reader.has_nvml:
        facts["cuda_problem"] = _cuda_problem()
    _print(facts | {"devices": device_files(), "closed": closed_devices()})
    return 0


def _cuda_problem() -> str | None:
    """Start CUDA as a user's program does, with no path to the library."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return str(error)
    if not (code := cuda.cuInit(0)):
        return None
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(code, ctypes.byref(name))
    return f"cuInit failed with {name.value.decode() if name.value else 'error'} ({code})"


def listen(ports: list[int]) -> int:
    listeners = [listen_everywhere(port) for port in ports]
    _print({"listening": ports})
    while True:
        for listener in select.select(listeners, [], [])[0]:
            listener.accept()[0].close()


def knock(address: str, ports: list[int]) -> int:
    """Try the ports again and again, and print a line with those that took a connection in each round."""

    def is_open(port: int) -> bool:
        try:
            socket.create_connection((address, port), _CONNECT_SECONDS).close()
        except OSError:
            return False
        return True

    with ThreadPoolExecutor(len(ports)) as pool:
        while True:
            answers = zip(ports, pool.map(is_open, ports), strict=True)
            _print({"open": [port for port, answer in answers if answer]})
            time.sleep(_PAUSE_SECONDS)


def _print(facts: dict[str, object]) -> None:
    print(json.dumps(facts), flush=True)
