"""Ports for a program that a test starts later."""

import socket
from contextlib import suppress
from itertools import cycle, islice

# Below the kernel's own range, where any outgoing connection might take one first.
_FIRST, _END, _STRETCH = 10000, 20000, 400
# An abstract socket's name is a lock that ends with its process.
_claim = socket.socket(socket.AF_UNIX)


def _own_stretch():
    """Ports that no other test run on this machine hands out."""
    for first in range(_FIRST, _END, _STRETCH):
        with suppress(OSError):
            _claim.bind(f"\0devpod-test-ports-{first}")
            return range(first, first + _STRETCH)
    raise RuntimeError("Too many test runs at once on this machine.")


_candidates = cycle(_own_stretch())


def free_ports(number):
    return list(islice(filter(_is_free, _candidates), number))


def free_port():
    return free_ports(1)[0]


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
