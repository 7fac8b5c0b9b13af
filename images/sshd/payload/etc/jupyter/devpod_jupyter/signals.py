"""Recording that a signal ended Jupyter.

It exits 0 after `pkill python` as after File > Shut Down, and only the second may stop the pod.
"""

import os
import signal
from functools import partial
from pathlib import Path

from .marks import SIGNALLED_VARIABLE


def load(_server):
    marker = Path(os.environ.pop(SIGNALLED_VARIABLE))

    def note_and_handle(handle, number, frame):
        marker.touch()
        handle(number, frame)

    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(jupyters := signal.getsignal(number)):
            signal.signal(number, partial(note_and_handle, jupyters))
