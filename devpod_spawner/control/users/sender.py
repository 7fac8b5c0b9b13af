"""Sending what waits in the outbox to users' targets, until each has taken it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.tasks import Tasks
from devpod_spawner.control.users.access import Access
from devpod_spawner.control.users.courier import Courier
from devpod_spawner.control.users.notices import Notices
from devpod_spawner.control.users.targets import Targets
from devpod_spawner.core.api.results.notify import NotifyTarget, NotifyTest
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.addresses import read_address
from devpod_spawner.core.users.outbox import NOT_SENT, Outgoing, Target, message_of
from devpod_spawner.store import outbox

GIVEN_UP_AFTER = timedelta(hours=24)
MOST_TESTS_AN_HOUR = 30
_LONGEST_PAUSE_SECONDS = 300
# Less than a client waits for an answer.
_TIMEOUT_FOR_A_TEST_SECONDS = 25
_WITHDRAWN = "The hub's operator no longer allows this address."


class Sender:
    """Empties the outbox, with a task for each target. A row goes only once it was sent, so a crash loses none."""

    def __init__(self, context: Context, targets: Targets, access: Access, notices: Notices) -> None:
        self._context, self._db, self._settings = context, context.db, context.settings.notify
        self._targets, self._access, self._notices = targets, access, notices
        self._courier = Courier()
        self.tasks = Tasks("Sending notices to", _LONGEST_PAUSE_SECONDS)
        self._tests: defaultdict[str, deque[datetime]] = defaultdict(lambda: deque(maxlen=MOST_TESTS_AN_HOUR))
        self.dashboard_url = ""
        """Empty where the hub does not know its public address."""

    async def reconcile(self) -> None:
        """Start a task for each target that has something waiting, and wait for none."""
        if self._settings.is_on:
            for owner, name in await self._db.run(outbox.destinations):
                self._start(owner, name)

    async def why_unheard(self, owner: str) -> str | None:
        """Why a job that asks for notices would send none, if that is so."""
        if not self._settings.is_on:
            return "It asks for notices, but this hub sends none out. Its operator can set DevPod.notify."
        if not await self._in_use(owner):
            return (
                "It asks for notices, but you had no address for them at its submit (devpodctl notify add)."
            )
        return None

    async def views(self, owner: str) -> list[NotifyTarget]:
        waiting = await self._db.run(outbox.counts, owner)

        def problem(name: str, target: Target) -> str | None:
            if not self._is_allowed(target):
                return _WITHDRAWN
            return self.tasks.error_of(_key(owner, name)) if name in waiting else None

        return [
            NotifyTarget(
                name=name,
                service=target.service,
                to=target.shown,
                when=target.when,
                added_at=target.added_at,
                waiting=waiting.get(name, 0),
                problem=problem(name, target),
            )
            for name, target in (await self._targets.of_owner(owner)).items()
        ]

    async def test(self, owner: str, name: str) -> NotifyTest:
        """Send a test notice now, and say what came of it."""
        target, earlier = await self._targets.named(owner, name), self._tests[owner]
        if len(earlier) == MOST_TESTS_AN_HOUR and now() - earlier[0] < timedelta(hours=1):
            raise Refusal("conflict", f"You have sent {len(earlier)} tests within an hour. Try again later.")
        earlier.append(now())
        notice = Outgoing(owner, "test", "A test from JupyterHub", "Your notices will arrive here.", "notify")
        try:
            await asyncio.wait_for(self._send(target, [notice]), _TIMEOUT_FOR_A_TEST_SECONDS)
        except Refusal as refusal:
            return NotifyTest(name=name, sent=False, problem=refusal.message)
        except TimeoutError:
            return NotifyTest(name=name, sent=False, problem="Its server did not answer in time.")
        self.tasks.backoff.clear(_key(owner, name))  # so that what waits follows at once
        return NotifyTest(name=name, sent=True, problem=None)

    def _start(self, owner: str, name: str) -> None:
        work = (
            partial(self._address, owner) if name == outbox.UNADDRESSED else partial(self._drain, owner, name)
        )
        self.tasks.start(_key(owner, name), work)

    async def _address(self, owner: str) -> None:
        await self._db.run(outbox.address, owner, await self._in_use(owner))
        for name in await self._db.run(outbox.counts, owner):
            self._start(owner, name)

    async def _drain(self, owner: str, name: str) -> None:
        """Send one message. Any more go in later passes, which keeps to the rates that services allow."""
        if not (target := (await self._in_use(owner)).get(name)):
            await self._db.run(outbox.clear, owner, name)
        elif rows := await self._db.run(outbox.oldest, owner, name):
            try:
                sent = await self._send(target, [outbox.outgoing(row) for row in rows])
            except Refusal as why:
                if lost := await self._db.run(outbox.clear, owner, name, now() - GIVEN_UP_AFTER):
                    what = "A notice" if lost == 1 else f"{lost} notices"
                    await self._notices.send(owner, NOT_SENT, f"{what} did not reach {name} in a day. {why}")
                raise
            await self._db.run(outbox.remove, [row.id for row in rows[:sent]])

    async def _send(self, target: Target, waiting: Sequence[Outgoing]) -> int:
        address = read_address(target.address, self._settings)
        user = (await self._context.directory.person(waiting[0].owner)).name
        message = message_of(waiting, address.service, user, self.dashboard_url)
        await self._courier.send(address, message)
        return message.carries

    async def _in_use(self, owner: str) -> dict[str, Target]:
        """The targets that the operator still allows. Someone who has lost access to the hub has none."""
        await self._access.merge_once()
        if (bar := self._access.bar(owner)) and bar.kind in ("blocked", "deleted", "left"):
            return {}
        return {
            name: each
            for name, each in (await self._targets.of_owner(owner)).items()
            if self._is_allowed(each)
        }

    def _is_allowed(self, target: Target) -> bool:
        try:
            read_address(target.address, self._settings)
        except Refusal:
            return False
        return True


def _key(owner: str, name: str) -> str:
    return f"{owner}/{name}"
