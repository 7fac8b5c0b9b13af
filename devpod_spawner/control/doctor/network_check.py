"""The hub's own check that NetworkPolicies keep users' pods apart. No work starts until it has passed."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from pydantic import ValidationError

from devpod_spawner.cluster.api import NETWORK_POLICIES, PODS, SECRETS
from devpod_spawner.cluster.secret_values import patch_or_create
from devpod_spawner.control.context import Context, log
from devpod_spawner.control.doctor.probe_pods import CLEARING_SECONDS, PAUSE_SECONDS, ProbePods, judged
from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor import network
from devpod_spawner.core.doctor.network import NETWORK, Ports
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.doctor import KIND, PAIR, PodShape, ProbePair
from devpod_spawner.core.objects import Obj, annotations_of, labels_of

# A verdict is of one cluster. So it is kept there, and without our label, by which backups choose Secrets.
_RECORD, _VERDICT = "devpod-network-check", "devpod-spawner.io/verdict"
_POLICY_SECONDS = 15
_PAUSE_AFTER_AN_ERROR = 5

TellAdmins = Callable[[str], Awaitable[None]]


class NetworkCheck:
    """Tries the policies between two probe pods from time to time, and holds the queue unless they pass."""

    def __init__(self, context: Context) -> None:
        self._context, self._cluster, self._api = context, context.cluster, context.cluster.api
        self._pods = ProbePods(context)
        self.hold: Refusal | None = None
        """Why no work may start now."""
        self._accepted = context.settings.accept_unenforced_network_policies
        self._shape = PodShape()
        self._verdict: Finding | None = None
        self._is_due = asyncio.Event()
        self._under_way: set[str] = set()

    async def run(self, shape: PodShape, tell_admins: TellAdmins) -> None:
        """Repeat the check for as long as the hub runs. After a restart, the last verdict holds until the next."""
        self._shape = shape
        if not self._accepted:
            self.hold = network.why_held(self._verdict)
        while True:
            try:
                if self._verdict is None and not self._accepted and (stored := await self._load()):
                    self._adopt(stored)
                    if news := network.news(None, stored):
                        log.warning("%s", news)
                await self._cluster.current()
                await self._clear_leftovers()
                if self._accepted:
                    return
                self._is_due.clear()
                rest = await self._check(tell_admins)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_due.wait(), rest.total_seconds())
            except Exception as error:
                log.warning(
                    "The network will be checked later: %s", error, exc_info=not isinstance(error, Refusal)
                )
                await asyncio.sleep(_PAUSE_AFTER_AN_ERROR)

    def check_soon(self) -> None:
        self._is_due.set()

    async def report(self) -> list[Finding]:
        return [await self._missing_policies() or network.report(self._verdict, accepted=self._accepted)]

    async def probe(self, *, apart: bool) -> Finding:
        """Try the policies once, with the two pods on one node or `apart`. It leaves nothing behind."""
        return await judged(self._probe(apart), NETWORK, "The network's probe")

    async def _check(self, tell_admins: TellAdmins) -> timedelta:
        """Probe, act on the verdict, and return the time until the next check."""
        # On one node, where users' pods meet most, and where a plugin can mix up their rules.
        latest, before = await self.probe(apart=False), self._verdict
        self._adopt(verdict := network.updated(before, latest))
        if network.is_verdict(latest):
            with suppress(Refusal):  # it only spares the next hub a wait
                await self._store(latest)
        else:
            log.warning("The check of NetworkPolicies could not tell. %s", latest.message)
        if news := network.news(before, verdict):
            await tell_admins(news)
        return network.next_check_in(verdict, latest)

    def _adopt(self, finding: Finding) -> None:
        self._verdict, self.hold = finding, network.why_held(finding)
        self._cluster.notify()  # wakes the queue

    async def _missing_policies(self) -> Finding | None:
        if await self._api.read(NETWORK_POLICIES, network.CHART_POLICY):
            return None
        return network.no_policies(self._api.namespace, accepted=self._accepted)

    async def _probe(self, apart: bool) -> Finding:
        if missing := await self._missing_policies():
            return missing
        pair = ProbePair(
            secrets.token_hex(4), self._context.settings, self._shape, self._context.gpu_tolerations()
        )
        self._under_way.add(pair.token)
        try:
            listener = await self._pods.run(pair.listener())
            caller = await self._pods.run(pair.caller(listener, apart=apart))
            before, after = await self._watch_ports(caller, network.ALL_CLOSED), None
            if not before:
                for policy in pair.policies(listener):
                    await self._api.create(NETWORK_POLICIES, policy)
                after = await self._watch_ports(caller, network.AS_THE_POLICIES_SAY)
            for pod in (listener, caller):
                await self._pods.running(pod)  # raises if it has ended, which would close every port
            between = f"from {caller['spec']['nodeName']} to {listener['spec']['nodeName']}"
            return network.judge_enforcement(before, after, between)
        finally:
            self._under_way.discard(pair.token)
            with suppress(Refusal):  # the next try, or the next hub, clears them
                await self._clear_leftovers()
                await self._cluster.until(lambda: not self._leftovers(), CLEARING_SECONDS)

    async def _watch_ports(self, caller: Obj, hoped_for: Ports) -> Ports | None:
        """Read the ports until they are as hoped for: a network plugin takes a moment to learn of a pod or a policy."""
        deadline = time.monotonic() + _POLICY_SECONDS
        while True:
            ports = network.steady(await self._pods.output(caller))
            if ports == hoped_for or time.monotonic() > deadline:
                return ports
            await asyncio.sleep(PAUSE_SECONDS)

    def _leftovers(self) -> list[Obj]:
        return [p for p in self._cluster.pods(KIND) if labels_of(p).get(PAIR) not in (None, *self._under_way)]

    async def _clear_leftovers(self) -> None:
        """Delete the probe pods that no check uses, and with them the policies that they own."""
        for pod in self._leftovers():
            await self._api.delete(PODS, pod)

    async def _load(self) -> Finding | None:
        record = await self._api.read(SECRETS, _RECORD)
        with suppress(ValidationError):
            return (
                adapter(Finding).validate_json(annotations_of(record).get(_VERDICT, "")) if record else None
            )
        return None

    async def _store(self, verdict: Finding) -> None:
        metadata = {"name": _RECORD, "annotations": {_VERDICT: adapter(Finding).dump_json(verdict).decode()}}
        await patch_or_create(self._api, {"metadata": metadata})
