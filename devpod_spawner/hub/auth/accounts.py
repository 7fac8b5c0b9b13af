"""Asking the operator's hook for a user's ids."""

import asyncio
import inspect
from typing import Any

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.accounts import account_of, under_account
from devpod_spawner.core.users.people import Person

HOOK_SECONDS = 20


async def with_users_ids(base: Obj, spawner: Any, person: Person, settings: Settings) -> Obj:
    answer = None
    if settings.account_hook:
        try:
            async with asyncio.timeout(HOOK_SECONDS):
                answer = settings.account_hook(spawner)
                answer = await answer if inspect.isawaitable(answer) else answer
        except Exception:
            # Never the default uid instead: it would leave files that the user cannot change.
            spawner.log.exception("DevPod.account_hook failed for %s", person.name)
            raise Refusal(
                "account_unavailable",
                "The hub cannot look up your uid just now. Try again, or ask your administrator to see its log.",
            ) from None
    return under_account(base, account_of(person, settings.accounts, answer))
