"""Pauses that keep samples out of step with the kubelet, which looks at its containers once a second."""

import time
from collections.abc import Iterator


def off_the_beat(samples: int) -> Iterator[None]:
    """Each `next` pauses, by steps that cover a second evenly, so that no one phase decides a figure."""
    while True:
        for step in range(samples):
            time.sleep(step / samples)
            yield
