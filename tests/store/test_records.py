from datetime import timedelta, timezone

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.access import AccessRecord, AddedKey, Block, Deletion, OwnerCopy
from devpod_spawner.core.users.ssh_keys import MOST_KEYS, PublicKey, parse_public_key
from devpod_spawner.store import access, keys, owners, pods
from tests.core.values import NOON
from tests.support.keys import new_key


def key(number):
    return PublicKey("ssh-ed25519", bytes([number]))


async def sign_in(db, account, login, hub_user):
    name = await db.run(owners.hub_name_of_account, account, login)
    await db.run(owners.link_account, account, name, None, ())
    owner = await db.run(owners.for_new_hub_user, hub_user, name, [hub_user], names_are_pinned=True)
    return owner.id, owner.name


@pytest.fixture
async def ada(db):
    return (await sign_in(db, 1, "ada", "row 1"))[0]


async def test_an_account_keeps_its_name_and_no_other_gets_it(db):
    assert await sign_in(db, 2**40, "sam", "row 1") == (f"gh{2**40}", "sam")
    assert await sign_in(db, 2**40, "sam2", "row 1") == (f"gh{2**40}", "sam")
    assert await sign_in(db, 3, "sam_2", "row 3") == ("gh3", "sam_2")
    assert await sign_in(db, 2, "sam", "row 2") == ("gh2", "sam_2_2")


async def test_a_user_from_before_github_keeps_their_owner(db):
    minted = await db.run(owners.for_new_hub_user, "row 1", "ada", ["row 1"], names_are_pinned=False)
    assert (await db.run(owners.link_account, 1, "ada", "row 1", ["row 1"])).id == minted.id
    assert await db.run(owners.github_id_of, minted.id) == 1


async def test_a_name_finds_its_owner_after_a_loss_but_not_after_a_deletion(db):
    async def owner_of(hub_user, *others):
        existing = [hub_user, *others]
        return (await db.run(owners.for_new_hub_user, hub_user, "sam", existing, names_are_pinned=False)).id

    first = await owner_of("row 1")
    assert await owner_of("row 2") == first
    await db.run(access.note, first, AccessRecord(deletion=Deletion(at=NOON, active=True)))
    assert (second := await owner_of("row 3")) != first
    # Its user was renamed, and has made no request since.
    assert await owner_of("row 4", "row 3") not in (first, second)


async def test_a_deleted_github_account_is_the_same_owner_again(db, ada):
    await db.run(access.note, ada, AccessRecord(deletion=Deletion(at=NOON, active=True)))
    assert await sign_in(db, 1, "ada", "row 3") == (ada, "ada")


async def test_the_copies_bring_a_restored_database_up_to_date(db, ada):
    old, new = (parse_public_key(new_key()) for _ in range(2))
    await db.run(keys.add, ada, old, "stolen", NOON)
    later = NOON + timedelta(days=1)
    block = Block(at=later, active=True, by="admin", reason="Left")
    copies = {
        ada: OwnerCopy(
            name="ada",
            keys=[AddedKey(text=new.text, title="laptop", added_at=later)],
            access=AccessRecord(block=block, removed_keys={old.id: later}),
        ),
        "u1": OwnerCopy(name="bob", hub_user="row 2"),
        "u2": OwnerCopy(name="cy", hub_user="row 1"),
    }
    assert await db.run(access.merge, copies) == ["bob", "cy"]
    assert [each.title for each in await db.run(keys.of_owner, ada)] == ["laptop"]
    assert (await db.run(access.records))[ada].is_blocked
    hub_users = {each.id: each.hub_user for each in await db.run(owners.everyone)}
    assert hub_users == {ada: "row 1", "u1": "row 2", "u2": None}

    await db.run(keys.add, ada, old, "found again", later + timedelta(hours=1))
    await db.run(access.merge, copies)
    assert [each.title for each in (await db.run(access.take_changed))[ada].keys] == ["laptop", "found again"]


async def test_githubs_keys_are_replaced_and_added_ones_stay(db, ada):
    await db.run(keys.add, ada, key(1), "🔑 laptop", NOON.astimezone(timezone(timedelta(hours=9))))
    await db.run(keys.replace_github_keys, ada, [key(1), key(2), key(2)], NOON)
    await db.run(keys.replace_github_keys, ada, [key(3)], NOON)
    stored = [(each.id, each.title, each.added_at) for each in await db.run(keys.of_owner, ada)]
    assert stored == [(key(1).id, "🔑 laptop", NOON), (key(3).id, "From GitHub", NOON)]


async def test_only_the_owner_removes_a_key_and_only_an_added_one(db, ada):
    bob, _ = await sign_in(db, 2, "bob", "row 2")
    await db.run(keys.add, ada, key(1), "laptop", NOON)
    await db.run(keys.replace_github_keys, ada, [key(2)], NOON)
    with pytest.raises(Refusal, match="no such key"):
        await db.run(keys.remove, bob, key(1).id, NOON)
    with pytest.raises(Refusal, match="Remove it there"):
        await db.run(keys.remove, ada, key(2).id, NOON)
    await db.run(keys.remove, ada, key(1).id, NOON)
    assert [each.id for each in await db.run(keys.of_owner, ada)] == [key(2).id]


async def test_keys_are_limited_and_adding_one_again_is_harmless(db, ada):
    await db.run(lambda session: [keys.add(session, ada, key(n), "first", NOON) for n in range(MOST_KEYS)])
    assert (await db.run(keys.add, ada, key(0), "second", NOON)).title == "first"
    with pytest.raises(Refusal, match="Remove one first"):
        await db.run(keys.add, ada, key(MOST_KEYS), "one more", NOON)


async def test_a_pod_has_its_own_last_choice_or_borrows_the_latest(db, ada):
    await db.run(pods.note_start, ada, "", {"gpu": "t4"}, NOON)
    await db.run(pods.note_start, ada, "big", {"gpu": "h100:8"}, NOON + timedelta(hours=1))
    assert await db.run(pods.last_choice, ada, "", or_any=True) == {"gpu": "t4"}
    assert await db.run(pods.last_choice, ada, "new", or_any=True) == {"gpu": "h100:8"}
    await db.run(pods.forget, ada, "big")
    assert await db.run(pods.last_choice, ada, "big") == {}


async def test_the_first_reason_for_an_ending_stands_until_the_next_start(db, ada):
    for reason in ("expired", "deleted"):
        await db.run(pods.note_ending, ada, "", reason, "Why.", failed=False, overwrite=False)
    assert (await db.run(pods.of_owner, ada))[""].reason == "expired"
    await db.run(pods.note_start, ada, "", {}, NOON)
    assert (await db.run(pods.of_owner, ada))[""].reason is None


async def test_any_text_can_be_the_reason(db, ada):
    await db.run(pods.note_ending, ada, "", "exit_code", "Its last output: a\0b", failed=True)
    assert (await db.run(pods.of_owner, ada))[""].message.startswith("Its last output: a")
