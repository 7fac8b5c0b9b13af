"""The chart's scheduled backup, a restore beside the hub, and one after the namespace was deleted."""

import json
from contextlib import ExitStack

import pytest

from sandbox.external import manifests
from tests.helm.charts import CHART, needs_z2jh, values_files
from tests.support import wait_until
from tests.support.jobs import finished, log_of, read_job, submit
from tests.support.users import User
from tests.z2jh.conftest import empty_site, sandbox_values

pytestmark = [needs_z2jh, pytest.mark.slow, pytest.mark.timeout(1200)]


def install(sandbox, site, hub_image):
    backup = {
        "schedule": "@yearly",
        "image": hub_image,
        "volume": {"persistentVolumeClaim": {"claimName": "b"}},
    }
    site.helm("upgrade", "--install", "devpod", CHART, "--values=-", input=json.dumps({"backup": backup}))
    site.install_z2jh(
        values_files(), sandbox_values(sandbox.images, hub_image, site.url, site.access.github_url)
    )


def test_a_scheduled_backup_restores_in_place_and_another_into_an_empty_namespace(
    sandbox, hub_image, tmp_path
):
    with empty_site(sandbox, hub_image, tmp_path) as site, ExitStack() as stack:
        kubectl, namespace = site.kubectl, site.access.namespace
        sandbox.create_claim("b", namespace=namespace)
        install(sandbox, site, hub_image)
        ada = User(site, "ada", tmp_path)
        stack.callback(ada.api.close)
        job = submit(ada, "echo kept > /workspace/note")
        assert finished(ada, job)["state"] == "succeeded"

        kubectl("create", "job", "now", "--from=cronjob/devpod-backup")
        kubectl("wait", "--for=condition=Complete", "job/now", "--timeout=240s")
        [scheduled] = sandbox.claim_path("b", namespace).iterdir()
        ada.ctl("admin", "restore", str(scheduled), "--yes", timeout=600)
        site.await_hub()
        assert "before-" in kubectl("exec", "deployment/hub", "--container=hub", "--", "ls")
        assert read_job(ada, job)["state"] == "succeeded"

        file, cookie_secret = str(tmp_path / "backup.zip"), cookie_secret_of(site)
        wait_until(
            lambda: not ada.ctl("admin", "backup", file, "--keep-volumes", check=False).returncode, 240
        )
        volumes = [f"pv/{claim['spec']['volumeName']}" for claim in kubectl.get("pvc")["items"]]
        site.helm("uninstall", "devpod")
        kubectl("delete", "namespace", namespace)
        kubectl("wait", "--for=jsonpath={.status.phase}=Released", "--timeout=120s", *volumes)

        assert "Now install" in ada.ctl("admin", "restore", file, "--yes", timeout=600).stdout
        kubectl("patch", *volumes, '--patch={"spec": {"persistentVolumeReclaimPolicy": "Delete"}}')
        github = manifests.stand_in_github(hub_image)
        kubectl.apply(
            manifests.namespace(namespace), *(e for e in github if e["kind"] != "PersistentVolumeClaim")
        )
        install(sandbox, site, hub_image)
        assert cookie_secret_of(site) == cookie_secret
        assert read_job(ada, job)["state"] == "succeeded"
        again = submit(ada, "cat /workspace/note")
        finished(ada, again)
        assert log_of(ada, again) == "kept\n"


def cookie_secret_of(site):
    return site.kubectl.get("secret", "hub")["data"]["hub.config.JupyterHub.cookie_secret"]
