"""Setting and removing quotas while the hub runs."""

import asyncio
from dataclasses import replace

from devpod_spawner.control.context import Context, log, now
from devpod_spawner.core.api.requests.operations import RemoveQuota, SetQuota
from devpod_spawner.core.api.results.operations import QuotaChange
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.hardware.gpu_variants import model_name
from devpod_spawner.core.queue.quota_changes import in_force, in_settings, key_of, stated_in

MOST_CHANGES = 1000
_LARGEST = 2**60


class Quotas:
    """The changes to `DevPod.quotas`. Each limit is one of its own, with its own end."""

    def __init__(self, context: Context) -> None:
        self._context, self._changes = context, context.quota_changes
        self._changing = asyncio.Lock()

    def listed(self) -> list[QuotaChange]:
        changes = in_force(self._changes.all.values(), now())
        return [
            self._view(each) for each in sorted(changes, key=lambda c: (c.scope, c.name or "", key_of(c)))
        ]

    def _view(self, change: QuotaChange) -> QuotaChange:
        return replace(change, in_settings=in_settings(self._context.settings.quotas, change))

    async def set(self, request: SetQuota, name: str | None, actor: str) -> list[QuotaChange]:
        until, stated = request.end(now()), stated_in(request.limits)
        if not stated:
            raise Refusal(
                "bad_request", "Give at least one limit, such as the GPUs at once (--gpus).", "limits"
            )
        if max(stated.values()) > _LARGEST:
            raise Refusal("bad_request", "That is more than any cluster has. Give a smaller limit.", "limits")
        for gpu_type in request.limits.gpus_by_type:
            await self._check_type(gpu_type)
        changes = [
            QuotaChange(
                scope=request.scope,
                name=name,
                limit=limit,
                gpu_type=gpu_type,
                allowed=allowed,
                until=until,
                by=actor,
                reason=request.reason,
            )
            for (limit, gpu_type), allowed in stated.items()
        ]
        async with self._changing:
            if len({*self._changes.all, *map(key_of, changes)}) > MOST_CHANGES:
                advice = "Remove some, or move them to DevPod.quotas."
                raise Refusal("conflict", f"At most {MOST_CHANGES} limits can be set this way. {advice}")
            await self._changes.change({key_of(each): each for each in changes})
        return [self._view(each) for each in changes]

    async def _check_type(self, gpu_type: str) -> None:
        await self._context.cluster.current()
        known = set(self._context.cluster.capacity().catalog)
        if self._context.settings.gpu_types is None:
            known |= {model_name(each) for each in known}
        if gpu_type not in known:
            message = f"There is no GPU type {quoted(gpu_type)}.{suggestion(gpu_type, known)}"
            raise Refusal("no_such_gpu_type", message, "limits")

    async def remove(self, request: RemoveQuota) -> list[QuotaChange]:
        def is_meant(change: QuotaChange) -> bool:
            name = request.name.lower() if request.name and request.scope == "user" else request.name
            is_theirs = change.scope == request.scope and change.name in (name, request.name)
            return (
                is_theirs
                and request.limit in (None, change.limit)
                and request.gpu_type in (None, change.gpu_type)
            )

        async with self._changing:
            if not (changes := list(filter(is_meant, self.listed()))):
                raise Refusal(
                    "not_found",
                    "No admin has set such a quota (see: devpodctl admin quota ls). "
                    "One from the settings is changed in DevPod.quotas.",
                )
            await self._changes.change(dict.fromkeys(map(key_of, changes)))
        return changes

    async def drop_the_ended(self) -> None:
        async with self._changing:
            if ended := self._changes.all.keys() - map(key_of, in_force(self._changes.all.values(), now())):
                await self._changes.change(dict.fromkeys(ended))
                log.info("These quotas have ended: %s", ", ".join(sorted(ended)))
