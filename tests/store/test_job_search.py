"""Finding jobs in the list."""

from devpod_spawner.core.api.requests import ListJobs
from devpod_spawner.store import jobs
from devpod_spawner.store.models import Owner
from tests.store.test_active_jobs import row


async def test_a_search_takes_words_in_any_order_and_a_trials_id(db):
    await db.run(lambda session: session.add(Owner(id="ada", name="ada")))
    await db.run(jobs.add, row("bcd", search_text="bcd resnet50 baseline run8 gpt-2"), [], 100)
    trials = [row(f"fghjk-{number}", 1, sweep_id="fghjk", position=number) for number in (1, 11)]
    await db.run(jobs.add, row("fghjk", 1, kind="sweep", search_text="fghjk resnet50 run9"), trials, 100)
    for search, ids in {
        " ": ["fghjk", "bcd"],
        "Run8  ResNet": ["bcd"],
        "resnet run7": [],
        "run_": [],
        "gpt-2": ["bcd"],
        "fghjk": ["fghjk"],
        "fghjk-1": ["fghjk-1"],
        "fgh-11": ["fghjk-11"],
    }.items():
        assert [job.id for job in await db.run(jobs.of_owner, "ada", ListJobs(search=search))] == ids, search
    assert await db.run(jobs.of_owner, "bob", ListJobs(search="fghjk-1")) == []
