from datetime import timedelta

from devpod_spawner.core.idle.policy import IdleClock
from devpod_spawner.core.usage.utilisation import Utilisation
from devpod_spawner.core.users.notices import Draft
from devpod_spawner.store import activity, notices
from tests.core.values import NOON

HOUR = timedelta(hours=1)


async def test_a_clock_comes_back_paused_and_unwarned_with_its_exemption_and_history(db):
    clock = IdleClock(HOUR, NOON, NOON - HOUR, NOON + HOUR, state="idle", stop_after=2 * HOUR)
    use, blank = Utilisation().with_sample(12.5, NOON, 300), (IdleClock(), Utilisation())
    await db.run(activity.save, {"a": blank, "b": blank, "ended": blank})
    await db.run(activity.save, {"a": (clock, use)})
    await db.run(activity.forget, ["ended"])
    assert await db.run(activity.load) == {
        "a": (IdleClock(HOUR, NOON, NOON - HOUR, NOON + HOUR, charged=HOUR), use),
        "b": blank,
    }


async def test_notices_are_sent_once_kept_apart_and_pruned_when_they_no_longer_matter(db):
    lease = Draft("ada", "lease_ending", "soon", once="end", matters_until=NOON + 3 * HOUR)
    word, bobs = Draft("ada", "admin", "hello"), Draft("bob", "admin", "hello")

    async def adas(limit=10):
        return [row.message for row in await db.run(notices.newest, "ada", limit)]

    assert len(await db.run(notices.add, [lease, word], NOON)) == 2
    again = await db.run(notices.add, [lease, word, bobs], NOON + HOUR)
    assert [draft for _, draft in again] == [word, bobs]
    assert (await adas(), await adas(1)) == (["hello", "hello", "soon"], ["hello"])

    await db.run(notices.prune, NOON + HOUR, NOON + 2 * HOUR)
    assert await adas() == ["hello", "soon"]
    await db.run(notices.prune, NOON + 4 * HOUR, NOON + 4 * HOUR)
    assert await adas() == []
    [(later_id, _)] = await db.run(notices.add, [word], NOON + 5 * HOUR)
    assert later_id > again[-1][0]
