"""The rounds: users work while the faults come, then both pause and everything is checked."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from random import Random

import httpx

from bench.chaos.faults import Faults
from bench.chaos.invariants import BEYOND_REPAIR, Violation, violations
from bench.chaos.lab import Lab, open_lab
from bench.chaos.records import ACTIVE, IDLE_POD, Survey
from bench.chaos.schedule import Planned, Round
from bench.chaos.survey import survey
from bench.chaos.users import Habits, User
from sandbox.console import say
from sandbox.process import wait_for
from tests.support.cluster import Sandbox

USERS = 20
_HABITS = (
    Habits(),
    Habits("named", has_notebook=True),
    Habits(uses_ssh=True),
    Habits(nodes=2),
    Habits(IDLE_POD),
    Habits("named"),
    Habits("named", uses_ssh=True),
    Habits(),
    Habits("named"),
    Habits(IDLE_POD),
)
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
    backend: str = "sqlite",
    outcome: Outcome | None = None,
) -> Outcome:
    """Play the rounds on a new hub, and add them to any `outcome` so far."""
    # A hub ends with the thread that started it, so the threads last as long as the run.
    with open_lab(sandbox, seed, backend=backend) as lab, ThreadPoolExecutor(2 * USERS) as threads:
        try:
            chaos = _Run(lab, threads, seed, outcome or Outcome())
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
    def __init__(self, lab: Lab, threads: ThreadPoolExecutor, seed: int, outcome: Outcome) -> None:
        self._lab, self._threads, self._journal, self.outcome = lab, threads, lab.journal, outcome
        self._faults, self._admin = Faults(lab), lab.api_of("admin")
        self._users = [
            User(f"user{n}", _HABITS[n % len(_HABITS)], lab, Random(f"{seed}/{n}")) for n in range(USERS)
        ]
        self._last: Survey | None = None
        self._reported: set[Violation] = set()

    def begin(self) -> None:
        """Start work of every kind, so that the very first fault meets some."""
        plain, with_notebook, with_ssh, _, _ = first = self._users[:5]
        for user in first:
            user.start()
        for user in self._users[5:7]:
            user.submit_preemptible()
        wait_for(
            lambda: all(user.pod()["state"] != "starting" for user in first), "the first pods", timeout=240
        )
        wait_for(lambda: with_notebook.run_cell(with_notebook.pod()), "the first cell", timeout=240)
        for user in first[:-1]:
            user.use(user.pod())
        plain.extend()
        plain.clone()
        plain.stop()
        with_notebook.resize()
        with_notebook.submit_pipeline()
        with_ssh.submit()

    def play(self, lanes: Round) -> None:
        began, enough = time.monotonic(), threading.Event()
        working = [self._threads.submit(user.work, enough) for user in self._users]
        try:
            for lane in [self._threads.submit(self._inflict, lane, enough) for lane in lanes]:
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

    def _inflict(self, lane: Sequence[Planned], enough: threading.Event) -> list[tuple[str, bool]]:
        effects = []
        for pause, kind, seed in lane:
            if enough.wait(pause):  # the run was interrupted
                break
            effects.append((kind, getattr(self._faults, kind)(Random(seed))))
        return effects

    def end(self) -> Outcome:
        """Stop the pods, after which every job that waits must run, and return the outcome."""
        for user in self._users:
            with suppress(httpx.HTTPError):
                if user.habits.has_notebook and (pod := user.pod())["state"] == "running":
                    user.run_cell(pod)
                user.finish()
        self._check(_unfinished)
        self._check(lambda _: set())
        outcome, journal = self.outcome, self._journal
        outcome.accepted += journal.accepted()
        outcome.not_accepted += Counter(answer for _, answer in journal.answers if answer != "accepted")
        if last := self._last:
            outcome.checked += Counter(
                {
                    "files": sum(map(len, journal.files.values())),
                    "pods": len(last.pods),
                    "runs in the ledger": len(last.history),
                    "culls of idle pods": sum(run["reason"] == "idle" for run in last.history),
                    "preemptions": sum(run["reason"] == "preempted" for run in last.history),
                    "resized pods": sum(pod.is_resized and not pod.rank for pod in last.pods),
                    "SSH sessions": len(journal.sessions),
                    "restores of variables": sum(
                        one.user == other.user and one.pod != other.pod
                        for one, other in pairwise(sorted(journal.cells, key=lambda cell: cell.user))
                    ),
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
                    self._report({each for each in found if each.invariant in BEYOND_REPAIR})
                    found -= self._reported
                    if found and time.monotonic() > next_word:
                        next_word = time.monotonic() + _SECONDS_BETWEEN_WORDS
                        say(f"Waiting for the hub to put right: {'; '.join(sorted(map(str, found)))[:1500]}")
                    return found

        self._report(lasting(look, lambda: time.monotonic() > deadline))

    def _report(self, found: set[Violation]) -> None:
        for each in sorted(found - self._reported, key=str):
            say(str(each))
            self._reported.add(each)
            self.outcome.violations.append(each)


def _unfinished(seen: Survey) -> set[Violation]:
    return {
        Violation("requests are there once", f"{user}'s {each['name']} never ends", each["state"])
        for user, account in seen.accounts.items()
        for each in (*account.pods.values(), *account.jobs)
        if each["state"] in ACTIVE
    }
