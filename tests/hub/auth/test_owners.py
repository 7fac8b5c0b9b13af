"""Under an authenticator that is not GitHub's, names can be anything and can change hands."""

import asyncio
from datetime import UTC, datetime

from tests.hub.mock_hub import API, until
from tests.support import unique


def claims_in(pod):
    return {
        v["persistentVolumeClaim"]["claimName"]
        for v in pod["spec"]["volumes"]
        if "persistentVolumeClaim" in v
    }


async def test_awkward_names_give_valid_objects_that_no_two_users_share(start_hub, c):
    c.DevPod.gpu_types["pool"] = {
        "resource": "example.com/none-yet",  # so the pods are created, and need not run
        **{"max_nodes": 1, "gpus_per_node": 8, "cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"},
    }
    c.DevPod.volumes = {"data": False, "cache": False, "outputs": False}
    hub = await start_hub()
    long = "x" * 69
    starts = [
        (f"{long}1", "default"),
        (f"{long}2", "default"),
        ("a-b", "c"),
        ("a", "b-c"),
        ("kïm $(x)@é.org", "c"),
    ]
    users = [(hub.user(name), server) for name, server in starts]
    answers = await asyncio.gather(*(user.start(name=server, gpu="pool") for user, server in users))
    assert [answer.status_code for answer in answers] == [202] * len(starts), [a.text for a in answers]
    pods = [await user.manifest(server) for user, server in users]
    assert len({pod["metadata"]["name"] for pod in pods}) == len(starts)
    assert len(set().union(*map(claims_in, pods))) == len(starts)


async def test_disks_follow_a_rename_and_never_go_to_a_new_user_of_an_old_name(start_hub):
    hub = await start_hub()
    admin, name = hub.user(admin=True), unique("sam")
    sam = hub.user(name)
    sams = claims_in(await sam.dry_run())
    (await admin.http.patch(f"api/users/{name}", json={"name": f"{name}2"})).raise_for_status()
    assert claims_in(await sam.dry_run()) == sams

    seconds = claims_in(await hub.user(name, created=datetime(2020, 1, 1, tzinfo=UTC)).dry_run())
    assert not seconds & sams

    # SQLite gives the next user this one's row id.
    (await admin.http.delete(f"api/users/{name}")).raise_for_status()
    assert not claims_in(await hub.user(name).dry_run()) & (sams | seconds)


async def test_a_user_is_deleted_in_one_step_whatever_their_pods_are_doing(start_hub, no_disks):
    hub = await start_hub()
    admin, user = hub.user(admin=True), hub.user()
    await user.start(name="running")
    await user.reaches("running", name="running")
    await user.start()
    assert (await admin.http.delete(f"api/users/{user.name}")).status_code == 204
    assert (await user.http.get(f"{API}me")).json()["reason"] == "not_signed_in"

    async def gone():
        return not await hub.objects_of(user)

    await until(gone)
