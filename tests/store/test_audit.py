"""The audit log, on both databases."""

from datetime import timedelta

from devpod_spawner.control.admin.audit import Audit
from devpod_spawner.control.context import Context, now
from devpod_spawner.core.admin.rights import Reach
from devpod_spawner.core.api.requests.admin import ReadAudit
from devpod_spawner.core.errors import Outage
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import audit as stored
from devpod_spawner.store.models import Owner
from tests.core.values import ADA, settings

BOB = Person("gh2", "bob")


async def reasons(audit, reach=Reach(everyone=True), **wanted):  # noqa: B008
    return [entry.reason for entry in await audit.latest(ReadAudit(**wanted), reach)]


async def test_entries_come_newest_first_and_only_of_those_in_reach(db):
    audit = Audit(Context(settings(), None, db))
    await db.run(lambda session: session.add_all(Owner(id=p.owner, name=p.name) for p in (ADA, BOB)))
    await audit.record("lead", "move", ADA, "job", "one")
    await audit.record("root", "move", ADA, "job", "two")
    await audit.record("root", "stop", BOB, "bob/default", "three")
    await audit.record("root", "remove_disk", None, "claim", "four")
    assert await reasons(audit) == ["four", "three", "two", "one"]
    assert await reasons(audit, before=3, limit=1) == ["two"]
    assert (
        await reasons(audit, Reach(users=frozenset({"ada"})))
        == await reasons(audit, user="ada")
        == ["two", "one"]
    )
    assert await reasons(audit, Reach(), user="bob") == []
    assert await audit.last_actor("move", "job") == "root"


async def test_an_entry_waits_for_the_database_and_an_old_one_is_pruned(db, monkeypatch):
    audit = Audit(Context(settings(usage={"keep": "30d"}), None, db))
    aged = [
        {"at": now() - timedelta(days=n), "actor": "a", "action": "warn", "reason": str(n)} for n in (31, 29)
    ]
    await db.run(stored.add, aged)

    async def away(*_):
        raise Outage("database_unavailable", "It is away.")

    with monkeypatch.context() as patch:
        patch.setattr(db, "run", away)
        await audit.record("root", "stop", ADA, "ada/default", "late")
    await audit.save()
    await audit.save()
    await audit.prune()
    assert await reasons(audit) == ["late", "29"]
