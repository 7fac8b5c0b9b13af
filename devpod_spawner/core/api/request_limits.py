"""Rate limits on each caller of the hub."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt

from devpod_spawner.core.errors import Refusal, TooManyRequests
from devpod_spawner.core.settings.types import Quantity, Section

MOST_REMEMBERED = 20_000
RETRY_SECONDS = 1

V = TypeVar("V")


class RequestSettings(Section):
    """The limits on each caller's requests."""

    per_second: PositiveInt = Field(30, description="Requests that one caller may keep up.")
    burst: PositiveInt = Field(500, description="Requests that one caller may make faster than that.")
    waiting: NonNegativeInt = Field(
        16,
        description="Requests beyond the burst that wait their turn. Any more get 429.",
    )
    at_once: PositiveInt = Field(500, description="Unanswered requests of one caller, streams too.")
    max_other_body: Quantity = Field(
        "8Mi", description="The largest body for JupyterHub's own routes, and for those that you add."
    )


class Throttle:
    """A token bucket for each caller, with a short line before it. Times are seconds on any steady clock.

    The line is why a script that waits for each answer is slowed down, and never refused.
    When there are too many callers to remember, those not seen for longest get a full bucket again.
    """

    def __init__(self, settings: RequestSettings) -> None:
        self._settings = settings
        self._full_again_at: OrderedDict[Hashable, float] = OrderedDict()
        self._unanswered: Counter[Hashable] = Counter()
        self._barred: OrderedDict[Hashable, tuple[float, Refusal]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._full_again_at) + len(self._unanswered) + len(self._barred)

    def enter(self, caller: Hashable, credential: Hashable, now: float) -> float | Refusal:
        """Admit a request, and return the seconds until its turn. It counts until `leave`.

        A refusal bars the credential for a moment. A `patient` request waits however long the line is.
        """
        limits = self._settings
        full_again_at = max(self._full_again_at.get(caller, now), now) + 1 / limits.per_second
        place_in_line = round((full_again_at - now) * limits.per_second - limits.burst, 3)
        if refusal := self._refusal(caller, place_in_line):
            _remember(self._barred, credential, (now + RETRY_SECONDS, refusal))
            return refusal
        _remember(self._full_again_at, caller, full_again_at)
        self._unanswered[caller] += 1
        return max(0, place_in_line) / limits.per_second

    def leave(self, caller: Hashable) -> None:
        self._unanswered[caller] -= 1
        if not self._unanswered[caller]:
            del self._unanswered[caller]

    def bar_on(self, credential: Hashable, now: float) -> Refusal | None:
        """Return the refusal that bars a credential just now, if any.

        So most of a flood is refused without finding out whose it is, which takes the database.
        """
        until, refusal = self._barred.get(credential, (-math.inf, None))
        return refusal if now < until else None

    def _refusal(self, caller: Hashable, place_in_line: float) -> Refusal | None:
        limits = self._settings
        if self._unanswered[caller] >= limits.at_once:
            return TooManyRequests(
                f"You have {limits.at_once} requests open, which is the limit. Let some end, then try again.",
            )
        if place_in_line > limits.waiting:
            return TooManyRequests(
                f"You are over this hub's limit of {limits.per_second} requests a second. Slow down, then try again.",
            )
        return None


def _remember(table: OrderedDict[Hashable, V], key: Hashable, value: V) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > MOST_REMEMBERED:
        table.popitem(last=False)
