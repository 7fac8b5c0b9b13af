"""The ledger's rows, and the keeper of the ledger on a database that comes and goes."""

import random
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, event, func, select
from sqlalchemy.exc import OperationalError

from devpod_spawner import store
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import Context
from devpod_spawner.control.usage import ledger as keeper
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.usage import Period, ReadHistory
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.usage.ledger import Changes, IdleSpell
from devpod_spawner.store import usage as stored
from devpod_spawner.store.database import Database
from devpod_spawner.store.models import IdleSpellRow, Owner
from tests.core.usage.values import DAY, at, killing, pod, usage_record
from tests.core.values import settings


async def save(db, hours, *usage_records, reasons=(), idle=()):
    spells = {(uid, at(start)): IdleSpell(uid, at(start), at(end)) for uid, start, end in idle}
    await db.run(
        stored.save, Changes(at(hours), {each.uid: each for each in usage_records}, dict(reasons), spells)
    )


async def test_a_period_gets_its_part_of_each_record_and_idle_spell(db):
    dice, usage_records, idle = random.Random(1), [], []
    for number in range(60):
        start = dice.randrange(90)
        end = dice.choice((None, start + dice.randrange(10)))
        traits = {"owner": dice.choice("abc"), "gpu_type": dice.choice("xy"), "gpus": dice.choice((0, 1, 8))}
        usage_records.append(
            usage_record(f"uid{number}", start, end, preemptible=dice.random() < 0.3, **traits)
        )
        idle += [(f"uid{number}", start + 1, start + 3), (f"uid{number}", start + 5, start + 6)]
    for _ in range(2):
        await save(db, 100, *usage_records, idle=idle)

    for _ in range(15):
        since, until = sorted(dice.sample(range(-5, 110), 2))
        owners, expected = dice.choice((None, ["a"], ["b", "c"], [])), {}
        for each in usage_records:
            held = [h for h in range(since, until) if each.started_at <= at(h) < (each.ended_at or at(100))]
            idled = [h for h in held if any(u == each.uid and start <= h < end for u, start, end in idle)]
            if held and each.gpus and (owners is None or each.owner in owners):
                sums = expected.setdefault((each.owner, each.gpu_type), [0, 0, 0])
                for place, count in enumerate((len(held), len(held) * each.preemptible, len(idled))):
                    sums[place] += each.gpus * count
        found = await db.run(stored.hours, at(since), at(until), at(100), owners)
        assert {(h.owner, h.gpu_type): [h.held, h.preemptible, h.idle] for h in found} == expected


async def test_what_is_saved_is_loaded_to_the_microsecond(db):
    odd = usage_record("a", 0, ended_at=at(1) + timedelta(microseconds=123457))
    await save(db, 3, odd, usage_record("b", 2), usage_record("ancient", -900, -800))
    ledger = await db.run(stored.load, DAY, at(5))
    assert (ledger.seen_at, ledger.vanished(())) == (at(3), [usage_record("b", 2)])
    assert ledger.recent_usages(at(5))["gh1"].week_gpu_hours == pytest.approx(2 * (1 + 3), abs=0.001)
    assert (await db.run(stored.runs, ReadHistory(), None))[1].usage_records == [odd]


async def test_history_has_whole_runs_newest_first_and_keeps_the_first_reason(db):
    ranks = [
        usage_record(f"rank{n}", start, 9, run="launch", kind="job") for n, start in enumerate((2, 2, 5))
    ]
    await save(
        db, 9, usage_record("old", 1), *ranks, usage_record("new", 4, owner="gh2"), reasons={"old": "idle"}
    )
    await save(
        db, 9, usage_record("old", 1, 9), reasons={"old": "stopped", "launch": "preempted", "none": "x"}
    )

    async def read(owners=None, **wanted):
        runs = await db.run(stored.runs, ReadHistory(**wanted), owners)
        return [(run.usage_records[0].run, len(run.usage_records), run.reason) for run in runs]

    new, launch, old = ("new", 1, None), ("launch", 3, "preempted"), ("old", 1, "idle")
    assert await read() == [new, launch, old]
    assert await read(["gh1"], limit=1) == [launch]
    assert (await read(until=at(4)), await read(since=at(4))) == ([launch, old], [new])
    assert await read([]) == []


class Bench:
    """The hub's own watch cache, told of pods by hand, and a clock to set."""

    def __init__(self, db, monkeypatch):
        self._db, self.hours = db, 0
        monkeypatch.setattr(keeper, "now", lambda: at(self.hours))
        monkeypatch.setattr(keeper, "time", SimpleNamespace(monotonic=lambda: 3600 * self.hours))

    def start_hub(self, hours, *pods, groups=None, **given):
        self.hours = hours
        api = SimpleNamespace(namespace="hub", path=lambda *_, **__: "")
        self.cluster = Cluster(api, settings())
        for watch in self.cluster._watches:
            watch.trouble = None
        for each in pods:
            self.tell(hours, "ADDED", each)
        context = Context(settings(**given), self.cluster, self._db)
        if groups is not None:
            context.directory.hub_users = lambda: {"1": ("ada", frozenset(groups))}
        return keeper.Usage(context)

    def tell(self, hours, change, obj):
        self.hours = hours
        (self.cluster._pods if "spec" in obj else self.cluster._events)._apply(change, obj)

    @contextmanager
    def database_away(self):
        def refuse(*_):
            raise OperationalError("", None, OSError("it is away"))

        event.listen(self._db.engine, "before_cursor_execute", refuse)
        yield
        event.remove(self._db.engine, "before_cursor_execute", refuse)


@pytest.fixture
def bench(db, monkeypatch):
    return Bench(db, monkeypatch)


async def history(usage):
    return [(run.gpu_hours, run.reason) for run in await usage.history(ReadHistory(), None)]


async def test_what_happens_while_the_database_is_away_is_saved_when_it_is_back(bench):
    usage = bench.start_hub(1, pod("a", 0))
    await usage.reconcile()
    with bench.database_away():
        bench.tell(2, "ADDED", pod("rank", 2, job="j"))
        await usage.add_idle({"a": 2 * 3600}, at(2))
        bench.hours = 3
        await usage.note_reason("a", "idle")
        bench.tell(3, "DELETED", pod("a", 0))
        bench.tell(7, "DELETED", pod("rank", 2, 6, job="j", code=1))
        with pytest.raises(Refusal, match="cannot use its database"):
            await usage.reconcile()
        assert (await usage.recent_usages(at(7)))["gh1"].week_gpu_hours == 14
    await usage.reconcile()
    restarted = bench.start_hub(9)
    assert await history(restarted) == [(8, "exit_code"), (6, "idle")]
    assert await restarted.by_owner(at(0), at(9)) == {"gh1": (14, 2)}


async def test_a_pod_that_is_cleared_away_before_the_ledger_can_be_read_keeps_its_hours(bench):
    await bench.start_hub(1, pod("a", 0)).reconcile()
    usage = bench.start_hub(9, pod("a", 0, 5))
    with bench.database_away():
        await usage.note_reason("a", "expired")
    bench.tell(9, "DELETED", pod("a", 0, 5))
    assert await history(usage) == [(10, "expired")]


async def test_a_cache_that_is_behind_ends_nothing_and_proves_nothing(bench):
    usage = bench.start_hub(1, pod("a", 0), pod("b", 0.5))
    await usage.reconcile()
    bench.hours = 2
    await usage.reconcile()
    usage = bench.start_hub(8)
    bench.cluster.nodes.trouble = Outage("cluster_unavailable", "")
    assert await history(usage) == [(3, None), (4, None)]
    bench.cluster.nodes.trouble = None
    bench.tell(9, "ADDED", killing("a", 6))
    assert await history(usage) == [(3, "deleted"), (12, "deleted")]


async def test_a_pass_with_no_news_leaves_the_database_alone(bench):
    usage = bench.start_hub(1, pod("a", 0))
    await usage.reconcile()
    with bench.database_away():
        bench.tell(1.001, "ADDED", killing("other", 1))
        await usage.reconcile()
        assert (await usage.recent_usages(at(2)))["gh1"].week_gpu_hours == 4


async def test_old_rows_are_pruned_but_never_an_open_one_or_this_weeks(bench, db, monkeypatch):
    monkeypatch.setattr(stored, "_PRUNED_AT_ONCE", 2)
    old = [usage_record(f"old{number}", 0, 11) for number in range(3)]
    idle = [("old0", 1, 2), ("open", 1, 2)]
    await save(db, 60, *old, usage_record("open", -900), usage_record("monday", 13, 14), idle=idle)
    usage = bench.start_hub(60, pod("open", -900), usage={"keep": "1h"})
    await usage.reconcile()
    await usage.prune()
    assert [run.started_at for run in await usage.history(ReadHistory(), None)] == [at(13), at(-900)]
    assert await db.run(lambda session: session.scalar(select(func.count()).select_from(IdleSpellRow))) == 1


async def bill(usage):
    report = await usage.report(Period(since=at(0).isoformat()), "group", None)
    return [(row.group, row.gpu_hours, row.idle_gpu_hours, row.cost) for row in report.rows]


def priced(price):
    return {"usage": {"prices": {"h100": price}}}


async def test_a_runs_group_and_price_outlast_a_new_team_a_new_price_and_its_user(bench, db):
    await db.run(lambda session: session.add(Owner(id="gh1", name="ada", hub_user="1")))
    await bench.start_hub(1, pod("a", 0), groups=["speech", "vision"], **priced(2)).reconcile()
    await bench.start_hub(6, pod("a", 0, 5), pod("b", 5, 6), groups=["vision"], **priced(10)).reconcile()
    after_her_deletion = bench.start_hub(9, **priced(99))
    assert await bill(after_her_deletion) == [("speech", 10, 0, 20), ("vision", 2, 0, 20)]
    runs = await after_her_deletion.history(ReadHistory(), None)
    assert [(run.group, run.cost) for run in runs] == [("vision", 20), ("speech", 20)]


async def test_a_job_pays_for_the_gpus_that_it_blocks(bench):
    rank = pod("rank", 0, 2, job="j", gpus=1)
    rank["metadata"]["annotations"] |= {names.BLOCKED_GPUS: "6"}
    await bench.start_hub(3, rank, **priced(2)).reconcile()
    usage = bench.start_hub(4)
    assert await bill(usage) == [(None, 14, 0, 28)]
    assert (await usage.recent_usages(at(4)))["gh1"].week_gpu_hours == 14
    assert [(run.gpus, run.charged_gpus) for run in await usage.history(ReadHistory(), None)] == [(1, 7)]


async def test_the_rows_of_revision_0006_keep_their_hours_and_are_billed_once(url, monkeypatch):
    def row(uid, start, end, **fields):
        times = {"started_at": at(start).timestamp(), "ended_at": end and at(end).timestamp()}
        usual = {"run": uid, "kind": "pod", "owner": "gh1", "name": "default", "preemptible": False}
        return {"uid": uid, "gpu_type": "h100", "gpus": 2, **usual, **times, **fields}

    rows = {
        "devpod_owners": [{"id": "gh1", "name": "ada", "hub_user": "1"}],
        "devpod_stints": [
            row("ended", 0, 3),
            row("open", 4, None),
            row("unknown", 1, 2, owner="gone"),
            row("cpu", 1, 2, gpu_type=None, gpus=0),
        ],
        "devpod_idle_spells": [
            {"uid": "ended", "started_at": at(1).timestamp(), "ended_at": at(2).timestamp()}
        ],
        "devpod_ledger_clock": [{"id": 1, "seen_at": at(5).timestamp()}],
    }
    with closing(Database(url)) as db:
        config, tables = Config(), MetaData()
        config.set_main_option("script_location", str(Path(store.__file__).parent / "migrations"))
        with db.engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "0006")
            tables.reflect(connection)
            for table, its_rows in rows.items():
                connection.execute(tables.tables[table].insert(), its_rows)
        db.migrate()
        bench = Bench(db, monkeypatch)
        upgraded = bench.start_hub(6, pod("open", 4), groups=["speech", "vision"], **priced(3))
        assert await bill(upgraded) == [("speech", 10, 2, 30), (None, 2, 0, 6)]
        assert await db.run(stored.unbilled) == []
        later = bench.start_hub(9, pod("open", 4, 7), groups=[], **priced(50))
        assert await bill(later) == [("speech", 12, 2, 36), (None, 2, 0, 6)]
