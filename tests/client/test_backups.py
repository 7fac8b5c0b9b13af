"""What a restore makes again, and the files that it refuses. No test here may reach a kubectl."""

import io
import json
from dataclasses import asdict, replace
from zipfile import ZipFile

import pytest

from devpod_spawner.client.backups import taking
from devpod_spawner.client.backups.archive import contents_of
from devpod_spawner.client.backups.objects import plan_objects
from devpod_spawner.client.backups.restoring import places_of
from devpod_spawner.client.config import Login
from devpod_spawner.client.errors import DevPodError
from devpod_spawner.core.api.results.backup import Contents
from devpod_spawner.core.names import TICKET_KEY_SECRET

SECRET = {"metadata": {"name": "key", "uid": "s1"}, "data": {"a": "Yg=="}}
CLAIM = {
    "metadata": {
        "name": "disk",
        "namespace": "lab",
        "uid": "c1",
        "annotations": {"pv.kubernetes.io/x": "", "a": "b"},
    },
    "spec": {"volumeName": "pv", "dataSource": {"name": "monday"}},
}
BACKUP = Contents(
    format=1,
    version="1.0",
    taken_at="2027-01-04T12:00:00+00:00",
    namespace="lab",
    databases={"devpod": "/srv/devpod.sqlite", "hub": "/srv/jupyterhub.sqlite"},
    hub_pod=None,
    secrets=[SECRET],
    claims=[CLAIM],
    volumes_not_kept=[],
)


@pytest.fixture(autouse=True)
def no_kubectl(monkeypatch):
    monkeypatch.setenv("PATH", "")


def volume(phase="Released", policy="Retain", **holder):
    spec = {"persistentVolumeReclaimPolicy": policy, "claimRef": holder or None}
    return {"pv": {"metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}}}


def zipped(contents=BACKUP):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("hub", "the hub's rows")
        archive.writestr("devpod", "our rows")
        archive.writestr("contents.json", json.dumps(asdict(contents)))
    return file.getvalue()


@pytest.mark.parametrize(
    "volumes", [volume(uid="c1"), volume("Available"), volume("Available", name="disk", namespace="new")]
)
def test_a_claim_gets_its_volume_back_in_an_empty_namespace(volumes):
    plan = plan_objects(BACKUP, "new", {}, {}, volumes, ())
    [claim], [promised], [secret] = plan.claims, plan.volumes, plan.secrets
    assert (claim["spec"], claim["metadata"]["annotations"]) == ({"volumeName": "pv"}, {"a": "b"})
    assert promised["spec"]["claimRef"] == {
        "kind": "PersistentVolumeClaim",
        "namespace": "new",
        "name": "disk",
    }
    assert secret["data"] == SECRET["data"]
    assert "uid" not in secret["metadata"]


@pytest.mark.parametrize(
    ("volumes", "why"),
    [
        ({}, "gone"),
        (volume("Bound", uid="c1"), "taken"),  # the first namespace lives on
        (volume(uid="later"), "taken"),  # it was restored once, and then removed
        (volume(policy="Delete", uid="c1"), "taken"),
        (volume("Available", name="other", namespace="new"), "taken"),
    ],
)
def test_a_volume_that_is_not_free_is_left_alone_and_only_the_hub_gets_a_new_one(volumes, why):
    plan = plan_objects(BACKUP, "new", {}, {}, volumes, ())
    assert (plan.claims, plan.volumes, plan.left_out) == ([], [], {"disk": f"its volume pv is {why}"})
    plan = plan_objects(BACKUP, "new", {}, {}, volumes, {"disk"})
    assert ([each["spec"] for each in plan.claims], plan.volumes) == ([{}], [])


def test_in_place_newer_secrets_stay_and_a_removed_disk_stays_removed():
    plan = plan_objects(BACKUP, "lab", {"key": SECRET | {"data": {}}}, {}, volume(uid="c1"), ())
    assert (plan.secrets, plan.claims, plan.volumes, plan.left_out) == ([], [], [], {})


def test_a_disk_whose_name_a_new_claim_has_taken_is_named():
    assert plan_objects(BACKUP, "lab", {}, {"disk": CLAIM}, {}, ()).left_out == {}
    newer = {"disk": CLAIM | {"spec": {"volumeName": "empty"}}}
    plan = plan_objects(BACKUP, "lab", {}, newer, volume(uid="c1"), ())
    assert (plan.claims, plan.volumes) == ([], [])
    assert "without its volume pv" in plan.left_out["disk"]


def test_the_plan_tells_of_another_hub_and_of_access_that_comes_back():
    def warnings(**present):
        secrets = {TICKET_KEY_SECRET: SECRET | present} if present else {}
        return " ".join(plan_objects(BACKUP, "lab", secrets, {}, {}, ()).warnings)

    assert "blocked" in warnings()
    assert "ANOTHER" not in warnings()
    assert "ANOTHER" in warnings(metadata={"uid": "s2"}, data={"a": "Yw=="})
    assert warnings(metadata={"uid": "s2"}) == warnings(data={"a": "Yw=="}) == ""


def test_the_hub_records_no_backup_that_has_nowhere_to_go(tmp_path, monkeypatch):
    monkeypatch.setenv("DEVPOD_BACKUP_KEY", "key")
    monkeypatch.setattr(taking.Hub, "stream", lambda *_: pytest.fail("The hub was asked"))
    (file := tmp_path / "file").touch()
    with pytest.raises(DevPodError, match="Cannot write in"):
        taking.take_backup(Login("http://hub.invalid/", None), f"{file}/", None, keep=1, keep_volumes=False)


def test_our_file_goes_beside_the_hubs_and_postgresql_is_never_assumed():
    assert places_of(BACKUP, {}) == BACKUP.databases
    assert places_of(BACKUP, {"hub": "sqlite:////new/h"}) == {"hub": "/new/h", "devpod": "/new/devpod.sqlite"}
    with pytest.raises(DevPodError, match="is of SQLite"):
        places_of(BACKUP, {"hub": "postgresql://db/hub"})
    with pytest.raises(DevPodError, match="Give --database postgresql://"):
        places_of(replace(BACKUP, databases={"hub": None}), {})


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"", "not a whole backup"),
        (zipped()[:-30], "not a whole backup"),
        (zipped().replace(b"our rows", b"our cows"), "devpod has changed"),
        (zipped(replace(BACKUP, databases={"third": None})), "not a whole backup"),
        (zipped(replace(BACKUP, format=2)), "newer release"),
    ],
    ids=["empty", "cut", "changed", "partial", "newer"],
)
def test_a_damaged_file_is_refused(content, why):
    with pytest.raises(DevPodError, match=why):
        contents_of(content, "It")


def test_older_backups_go_only_once_a_whole_one_is_written(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("backups")
    older = [f"devpod-backup-2026010{day}-000000.zip" for day in (1, 2)]
    for name in (*older, "notes.zip"):
        (folder / name).touch()
    monkeypatch.setenv("DEVPOD_BACKUP_KEY", "key")

    def take(answer, to=folder, keep=2):
        monkeypatch.setattr(taking.Hub, "stream", lambda *_: [answer])
        return taking.take_backup(
            Login("http://hub.invalid/", None), str(to), None, keep=keep, keep_volumes=False
        )

    with pytest.raises(DevPodError, match="not a whole backup"):
        take(zipped()[:-30])
    with pytest.raises(DevPodError, match=r"notes\.zip exists"):
        take(zipped(), folder / "notes.zip", None)
    assert len(list(folder.iterdir())) == 3
    take(zipped())
    new = folder / "devpod-backup-20270104-120000.zip"
    assert {each.name for each in folder.iterdir()} == {older[1], new.name, "notes.zip"}
    assert new.stat().st_mode & 0o777 == 0o600
