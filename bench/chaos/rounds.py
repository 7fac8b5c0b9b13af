"""The rounds: users work while the faults come, then both pause and everything is checked."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import httpx

from bench.chaos.faults import Faults
from bench.chaos.invariants import Violation, violations
from bench.chaos.lab import Lab, open_lab
from bench.chaos.records import ACTIVE, IDLE_POD, Journal, Survey
from bench.chaos.schedule import Planned, Round
from bench.chaos.survey import survey
from bench.chaos.users import User
from devpod_spawner.core.names import DEFAULT_POD
from sandbox.console import say
from sandbox.process import wait_for
from tests.support.cluster import Sandbox

USERS = 20
# Long enough for a kubelet that has lost the API server to ask again.
_SECONDS_TO_SETTLE = 120
_SECONDS_BETWEEN_WORDS = 30


@dataclass
class Outcome:
    """The counts of a whole run, and its violations."""

    rounds: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)
    accepted: Counter[str] = field(default_factory=Counter)
    not_accepted: Counter[str] = field(default_factory=Counter)
    checked: Counter[str] = field(default_factory=Counter)
    violations: list[Violation] = field(default_factory=list)


def run(
    sandbox: Sandbox,
    rounds: Iterable[Round],
    *,
    seed: int,
    enough_faults: int | None = None,
    keep_log: Path | None = None,
) -> Outcome:
    # A hub ends with the thread that started it, so the threads last as long as the run.
    with open_lab(sandbox, seed) as lab, ThreadPoolExecutor(2 * USERS) as threads:
        try:
            chaos = _Run(lab, threads, seed)
            chaos.begin()
            for lanes in rounds:
                chaos.play(lanes)
                if enough_faults and chaos.outcome.faults.total() >= enough_faults:
                    break
            return chaos.end()
        finally:
            if keep_log:
                shutil.copy(lab.hub.log, keep_log)


def lasting(look: Callable[[], set[Violation]], is_late: Callable[[], bool]) -> set[Violation]:
    """Return the violations that every look finds. The hub may take time to put things right, but not for ever."""
    found = look()
    while found and not is_late():
        found = {each for each in look() if each in found}
    return found


class _Run:
    def __init__(self, lab: Lab, threads: ThreadPoolExecutor, seed: int) -> None:
        self._lab, self._threads, self._journal, self.outcome = lab, threads, Journal(), Outcome()
        self._faults, self._admin = Faults(lab, self._journal), lab.api_of("admin")
        pods = (DEFAULT_POD, "named", DEFAULT_POD, "named", IDLE_POD)
        self._users = [
            User(
                f"user{n}", pods[n % len(pods)], lab.api_of(f"user{n}"), self._journal, Random(f"{seed}/{n}")
            )
            for n in range(USERS)
        ]
        self._last: Survey | None = None

    def begin(self) -> None:
        """Start work of every kind, so that the very first fault meets some."""
        first = self._users[:5]
        for user in first:
            user.start()
        wait_for(
            lambda: all(user.pod()["state"] != "starting" for user in first), "the first pods", timeout=240
        )
        for user in first[:-1]:
            user.write(user.pod())
        first[0].extend()
        first[0].clone()
        first[1].stop()
        first[2].submit()

    def play(self, lanes: Round) -> None:
        began, enough = time.monotonic(), threading.Event()
        working = [self._threads.submit(user.work, enough) for user in self._users]
        try:
            for lane in [self._threads.submit(self._inflict, lane) for lane in lanes]:
                for kind, took_effect in lane.result():
                    (self.outcome.faults if took_effect else self.outcome.misses)[kind] += 1
        finally:
            enough.set()
        for each in working:
            each.result()
        self.outcome.rounds += 1
        played = time.monotonic()
        self._check(lambda _: set())
        say(
            f"Round {self.outcome.rounds} took {played - began:.0f} s, and {time.monotonic() - played:.0f} s to "
            f"settle. So far {self.outcome.faults.total()} faults, {len(self.outcome.violations)} violations"
        )

    def _inflict(self, lane: Sequence[Planned]) -> list[tuple[str, bool]]:
        effects = []
        for pause, kind, seed in lane:
            time.sleep(pause)
            effects.append((kind, getattr(self._faults, kind)(Random(seed))))
        return effects

    def end(self) -> Outcome:
        """Stop the pods, after which every job that waits must run, and return the outcome."""
        for user in self._users:
            with suppress(httpx.HTTPError):
                if user.pod()["state"] in ACTIVE:
                    user.stop()
        self._check(_unfinished)
        self._check(lambda _: set())
        outcome, journal = self.outcome, self._journal
        outcome.accepted = journal.accepted()
        outcome.not_accepted = Counter(answer for _, answer in journal.answers if answer != "accepted")
        if last := self._last:
            outcome.checked = Counter(
                {
                    "files": sum(map(len, journal.files.values())),
                    "pods": len(last.pods),
                    "runs in the ledger": len(last.history),
                    "culls of idle pods": sum(run["reason"] == "idle" for run in last.history),
                }
            )
        return outcome

    def _check(self, more: Callable[[Survey], set[Violation]]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_SETTLE
        next_word = time.monotonic() + _SECONDS_BETWEEN_WORDS

        def look() -> set[Violation]:
            nonlocal next_word
            while True:
                time.sleep(1)
                try:
                    self._last = survey(self._lab, self._users, self._admin)
                except httpx.HTTPError as error:
                    if time.monotonic() > deadline:
                        raise RuntimeError("The hub has not recovered.") from error
                else:
                    found = violations(self._journal, self._last) | more(self._last)
                    found = found.difference(self.outcome.violations)
                    if found and time.monotonic() > next_word:
                        next_word = time.monotonic() + _SECONDS_BETWEEN_WORDS
                        say(f"Waiting for the hub to put right: {'; '.join(sorted(map(str, found)))[:1500]}")
                    return found

        for each in sorted(lasting(look, lambda: time.monotonic() > deadline), key=str):
            say(str(each))
            self.outcome.violations.append(each)


def _unfinished(seen: Survey) -> set[Violation]:
    return {
        Violation("requests are there once", f"{user}'s {each['name']} never ends", each["state"])
        for user, account in seen.accounts.items()
        for each in (*account.pods.values(), *account.jobs)
        if each["state"] in ACTIVE
    }
