"""A laptop's connection: it counts what goes up, and can be slow or cut."""

import threading
import time

from tests.client.relays import Relay, Tap


class Link(Relay):
    """Passes connections on to a loopback port."""

    def __init__(self, target_port):
        self.sent = self.cuts = 0
        self.bytes_per_second, self._free_at = None, 0
        self._cut_at, self._lock = [], threading.Lock()
        super().__init__(target_port)

    def cut_after(self, *byte_counts):
        """Count from 0 again, and drop every connection as each of these counts is passed."""
        self.sent, self.cuts, self._cut_at = 0, 0, list(byte_counts)

    def pass_on(self, near):
        super().pass_on(_Upload(near, self))

    def count(self, size):
        with self._lock:
            self.sent += size
            if self.bytes_per_second:
                # By the clock, so that sleeps that run over do not slow it further.
                self._free_at = max(self._free_at, time.monotonic() - 0.05) + size / self.bytes_per_second
                time.sleep(max(0, self._free_at - time.monotonic()))
            if self._cut_at and self.sent >= self._cut_at[0]:
                del self._cut_at[0]
                self.cuts += 1
                self.drop_connections()


class _Upload(Tap):
    def __init__(self, near, link):
        super().__init__(near)
        self._link, self._earlier_cuts = link, link.cuts

    def recv(self, size):
        if self._link.cuts > self._earlier_cuts:  # what the kernel still holds is lost too
            raise ConnectionResetError
        data = self.near.recv(4096 if 0 < (self._link.bytes_per_second or 0) < 10**6 else 65536)
        self._link.count(len(data))
        return data
