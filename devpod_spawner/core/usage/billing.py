"""Who pays for a run, and at which price. Both are fixed when it starts."""

from typing import TypedDict

from devpod_spawner.core.settings.policy import UsageSettings
from devpod_spawner.core.users.people import Person


class Billing(TypedDict):
    """The fields of a `UsageRecord` that say who pays and how much. They are fixed when its run starts."""

    account: str | None
    price: float | None
    currency: str


def billing(person: Person, gpu_type: str | None, settings: UsageSettings) -> Billing:
    listed = (group for group in settings.accounts if group in person.groups)
    account = next(listed, None) if settings.accounts else min(person.groups, default=None)
    return Billing(account=account, price=settings.prices.get(gpu_type or ""), currency=settings.currency)
