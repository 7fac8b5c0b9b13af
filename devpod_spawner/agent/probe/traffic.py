"""Transfers that a program in the pod makes by itself. A long download takes too little CPU to be noticed."""

from collections import deque

# In each second. More goes out unasked than comes in, as when a screen redraws.
RECEIVED_BYTES = 64 * 1024
SENT_BYTES = 256 * 1024
# A page that reloads, or an autosave, is one burst.
SAMPLES_IN_A_ROW = 3


class Traffic:
    def __init__(self) -> None:
        self._counted: tuple[float, int, int] | None = None
        self._heavy: deque[bool] = deque([False], maxlen=SAMPLES_IN_A_ROW)

    def is_transfer(self, counters: str, now: float) -> bool:
        """`counters` is the text of /proc/net/dev."""
        devices = (line.partition(":") for line in counters.splitlines())
        rows = [figures.split() for name, _, figures in devices if figures and name.strip() != "lo"]
        received, sent = (sum(int(row[column]) for row in rows) for column in (0, 8))
        before, self._counted = self._counted, (now, received, sent)
        if before:
            seconds = now - before[0]
            self._heavy.append(
                received - before[1] > RECEIVED_BYTES * seconds or sent - before[2] > SENT_BYTES * seconds
            )
        return all(self._heavy)
