"""What the ledger costs with 5,000 running pods and 500,000 past runs, beside the same pods and no past.

    python bench/usage_ledger.py

It needs no cluster. The runs are spread over 400 days and 2,000 users, and one in five was idle.
The database is SQLite.
"""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from sqlalchemy import make_url

from devpod_spawner.control.context import Context, now
from devpod_spawner.control.usage.ledger import Usage
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.usage import Period, ReadHistory
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.usage.ledger import Changes, IdleSpell
from devpod_spawner.core.usage.pod_times import UsageRecord
from devpod_spawner.store import usage as stored
from devpod_spawner.store.database import Database

PODS, USERS, PAST_RUNS, ROUNDS = 5000, 2000, 500_000, 7
YEAR = timedelta(days=365)


def pod(number: int) -> Obj:
    labels = {names.OWNER: f"u{number % USERS}", names.GPU_TYPE: "h100", names.GPUS: "1"}
    metadata = {"uid": f"live-{number}", "labels": labels, "creationTimestamp": now().isoformat()}
    return {"metadata": metadata, "spec": {"nodeName": "node"}, "status": {"phase": "Running"}}


def past(count: int) -> Changes:
    chance, changes = random.Random(1), Changes(now())
    for number in range(count):
        end, uid = changes.seen_at - timedelta(days=399 * (1 - number / count)), f"past-{number}"
        owner, start = f"u{chance.randrange(USERS)}", end - timedelta(hours=chance.uniform(0, 8))
        changes.usage_records[uid] = UsageRecord(
            uid, uid, "job", owner, uid, "h100", 1, False, start, end, "completed"
        )
        if number % 5 == 0:
            changes.spells[uid, start] = IdleSpell(uid, start, end)
    return changes


async def milliseconds(work: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        await work()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def measure(past_runs: int, folder: str) -> dict[str, float]:
    db, settings = Database(make_url(f"sqlite:///{folder}/{past_runs}")), Settings(ssh={"image": "sshd"})
    db.migrate()
    await db.run(stored.save, past(past_runs))
    pods = [pod(number) for number in range(PODS)]
    cluster: Any = SimpleNamespace(trouble=None, version=0, pods=lambda kind: pods if kind == "pod" else [])
    context = Context(settings, cluster, db)
    usage = Usage(context)
    await usage.reconcile()

    async def after_a_change() -> None:
        cluster.version += 1
        await usage.reconcile()

    async def one_recent_usage() -> object:
        return (await usage.recent_usages(now()))["u1"]

    works: dict[str, Callable[[], Awaitable[object]]] = {
        "A pass, nothing changed": usage.reconcile,
        "A pass after a change": after_a_change,
        "A standing, for the queue": one_recent_usage,
        "One user's week": lambda: usage.report(Period(), "user", ["u1"]),
        "Everyone's week": lambda: usage.report(Period(), "user", None),
        "Everyone's year": lambda: usage.report(Period(since=now() - YEAR), "user", None),
        "Everyone's latest 100 runs": lambda: usage.history(ReadHistory(), None),
        "Loading at the hub's start": lambda: Usage(context).recent_usages(now()),
    }
    found = {name: await milliseconds(work) for name, work in works.items()}
    db.close()
    return found


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        none, many = await measure(0, folder), await measure(PAST_RUNS, folder)
    print(f"{'':30}{'no past':>12}{f'{PAST_RUNS:,} runs':>16}{'ratio':>8}")
    for name in none:
        print(f"{name:30}{none[name]:9.3f} ms{many[name]:13.3f} ms{many[name] / none[name]:8.1f}")


if __name__ == "__main__":
    asyncio.run(main())
