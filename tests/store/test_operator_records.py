from datetime import UTC, datetime

from pydantic import BaseModel

from devpod_spawner.control.operator_records import OperatorRecords


class Note(BaseModel):
    text: str
    at: datetime = datetime(2027, 1, 1, tzinfo=UTC)


async def test_records_outlive_a_restart_and_kinds_stay_apart(db):
    changes = []
    records = OperatorRecords(db, lambda: changes.append(1))
    notes = records.of("note", Note)
    before = notes.all
    for key, text in [("a", "first"), ("b", "gone"), ("a", "second")]:
        await notes.put(key, Note(text=text))
    await records.of("other", Note).put("b", Note(text="stays"))
    await notes.remove("b")
    restarted = OperatorRecords(db, lambda: None)
    assert restarted.of("note", Note).all == notes.all == {"a": Note(text="second")}
    assert restarted.of("other", Note).all == {"b": Note(text="stays")}
    assert (before, len(changes)) == ({}, 5)
