"""The hub's own check of NetworkPolicies, on real probe pods."""

from contextlib import ExitStack

import pytest

from tests.lab.doctor.findings import examine, probe_objects
from tests.support import wait_until
from tests.support.jobs import finished, read_job, submit
from tests.support.network import faulty_network_plugin
from tests.support.own_hub import own_hub

ONE_DISK = "c.DevPod.volumes = dict.fromkeys(('data', 'cache', 'outputs'), False)\n"
CHECKED = f"{ONE_DISK}c.DevPod.accept_unenforced_network_policies = False"


def waits_for(user, name, reason):
    return wait_until(lambda: (pod := user.pod(name))["reason"] == reason and pod, 180, reason)


@pytest.mark.slow
def test_work_waits_for_a_pass_and_not_again_after_a_restart(sandbox):
    with own_hub(sandbox) as hub:
        hub.start(CHECKED)
        admin = hub.user("admin")
        admin.up()
        examine(admin).one("ok", "ok", "NetworkPolicies are enforced")
        wait_until(lambda: not probe_objects(hub), what="the probes to go")

        # With probes that cannot start, only the stored pass lets work begin.
        hub.start(f"{CHECKED}\nc.KubeSpawner.extra_labels = {{'not a label': 'x'}}")
        wait_until(lambda: "could not tell" in hub.log.read_text(), what="the check")
        assert admin.api.get("queue/forecast", params={"gpu": "cpu"}).json()["starts_now"]


@pytest.mark.slow
def test_a_leak_holds_new_work_alone_until_it_is_mended_or_accepted(sandbox, browser):
    with own_hub(sandbox) as hub, ExitStack() as leak:
        leak.enter_context(faulty_network_plugin(hub, "ignored"))
        hub.start(ONE_DISK)
        admin, ada = hub.user("admin"), hub.user()
        running = ada.up()
        assert not probe_objects(hub)

        hub.start(CHECKED)
        assert ada.api.post("pods", json={"gpu": "cpu", "name": "next"}).json()["state"] == "queued"
        job = submit(ada, "true")
        assert "does not keep users' pods apart" in waits_for(ada, "next", "network_not_isolated")["message"]
        assert (read_job(ada, job)["state"], read_job(ada, job)["reason"]) == (
            "queued",
            "network_not_isolated",
        )
        assert ada.pod()["started_at"] == running["started_at"]
        examine(admin).one("fault", "not_enforced", "starts no work", "accept_unenforced_network_policies")
        [notice] = wait_until(lambda: admin.api.get("notices").json(), what="the admin's notice")
        assert "CHANGELOG.md" in notice["message"]
        assert notice["message"] in hub.log.read_text()
        with hub.open_page(browser, "admin") as page:
            assert "No work starts" in page.inner_text("#devpod-hold")

        hub.crash()
        leak.close()
        hub.start()
        assert finished(ada, job)["state"] == "succeeded"
        wait_until(lambda: ada.pod("next")["state"] == "running", 120, "the pod")

        hub.kubectl("delete", "networkpolicy", "devpod-spawner-users")
        hub.start()
        wait_until(lambda: "does not exist" in hub.log.read_text(), what="the check")
        job = submit(ada, "true")
        wait_until(lambda: read_job(ada, job)["reason"] == "network_not_isolated", what="the job to be held")
        hub.start(ONE_DISK)
        assert finished(ada, job)["state"] == "succeeded"
