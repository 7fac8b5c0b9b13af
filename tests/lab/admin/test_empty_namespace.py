"""A namespace is deleted, and a backup brings the hub back in an empty one. `tests/z2jh` does so for SQLite."""

import json

import pytest

from tests.support import wait_until
from tests.support.jobs import finished, log_of, read_job, submit
from tests.support.own_hub import own_hub

pytestmark = pytest.mark.slow
OURS = "--selector=app.kubernetes.io/managed-by=devpod-spawner"


def config(database):
    volumes = 'dict.fromkeys(("data", "cache"), False)'
    return f"c.JupyterHub.db_url = {database!r}\nc.DevPod.volumes = {volumes}"


def secrets_of(hub):
    found = json.loads(hub.kubectl("get", "secrets", OURS, "--output=json"))["items"]
    return {each["metadata"]["name"] for each in found} - {"devpod-backup-key", "devpod-network-check"}


def test_a_restore_of_postgresql_into_an_empty_namespace(sandbox, postgres, tmp_path):
    file = str(tmp_path / "backup.zip")
    with own_hub(sandbox) as old, own_hub(sandbox) as new:
        old.start(config(postgres.new_database()))
        admin, ada, gone = old.user("admin"), old.user(), old.user()
        ada.api.put("secrets/variables/TOKEN", json={"value": "hers"}).raise_for_status()
        job = submit(ada, "echo kept > /workspace/note; echo said")
        admin.api.post(f"admin/users/{gone.name}/block", json={"reason": "Gone"}).raise_for_status()
        assert finished(ada, job)["state"] == "succeeded"
        wait_until(lambda: "devpod-ended-jobs" in secrets_of(old))
        admin.ctl("admin", "backup", file, "--namespace", old.namespace, "--keep-volumes")
        entry = admin.api.get("admin/audit").json()[0]
        assert (entry["actor"], entry["action"]) == ("admin", "backup")
        secrets, claims = secrets_of(old), json.loads(old.kubectl("get", "pvc", "--output=json"))["items"]
        volumes = [f"pv/{claim['spec']['volumeName']}" for claim in claims]
        old.crash()
        old.kubectl("delete", "jobs,pods,pvc,secrets", "--all")
        sandbox.kubectl("wait", "--for=jsonpath={.status.phase}=Released", "--timeout=120s", *volumes)

        database = postgres.new_database()
        restore = ("admin", "restore", file, "--namespace", new.namespace, "--yes", "--reason", "A drill")
        assert "Give --database" in admin.ctl(*restore, check=False).stderr
        admin.ctl(*restore, "--database", database)
        sandbox.kubectl("patch", *volumes, '--patch={"spec": {"persistentVolumeReclaimPolicy": "Delete"}}')
        assert secrets_of(new) == secrets

        new.start(config(database))
        for user in (admin, ada, gone):  # with the tokens that they had
            user.api.base_url = f"{new.url}/hub/api/devpod/v1/"
        assert read_job(ada, job)["state"] == "succeeded"
        assert log_of(ada, job) == "said\n"
        again = submit(ada, "echo $TOKEN $(cat /workspace/note)")
        finished(ada, again)
        assert log_of(ada, again) == "hers kept\n"
        assert gone.api.get("me").status_code == 403
        assert [each["action"] for each in admin.api.get("admin/audit").json()] == ["restore", "block"]
