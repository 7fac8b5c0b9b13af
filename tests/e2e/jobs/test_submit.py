"""Submitting: once only, through crashes, as sweeps, and with secrets."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from devpod_spawner.core.containers import main_container
from tests.support import wait_until
from tests.support.jobs import finished, has_said, log_of, read_job, submit
from tests.support.own_hub import own_hub

# The hub dies just after the step that the file `die-after` names.
DIES_ON_CUE = """
import os, pathlib
from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.store.database import Database

def after(step):
    cue = pathlib.Path("die-after")
    if cue.exists() and cue.read_text() == step:
        cue.unlink()
        os._exit(1)

async def create(self, kind, manifest, dry_run=False, real=KubernetesApi.create):
    made = await real(self, kind, manifest, dry_run=dry_run)
    after("checks" if dry_run else kind.plural)
    return made

async def run(self, work, *args, real=Database.run, **options):
    result = await real(self, work, *args, **options)
    after(work.__name__)
    return result

KubernetesApi.create, Database.run = create, run
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        settings = {"jobs": {"max_active": 1200}, "volumes": {"cache": False}}
        hub.start(f"c.DevPod.update({settings})\n{DIES_ON_CUE}")
        yield hub


@pytest.fixture
def ada(hub):
    user = hub.user()
    yield user
    user.clean_up()


def leftovers(hub):
    return hub.kubectl(
        "get", "jobs,services,networkpolicies", "--selector=devpod-spawner.io/job", "--output=name"
    ).split()


@pytest.mark.slow
def test_a_hub_killed_at_any_step_leaves_one_job_or_none(hub, ada):
    steps = ["checks", "add", "jobs", "networkpolicies"]
    for done, step in enumerate(steps):
        request = {"command": ["sh", "-c", f"echo $NODE_RANK >> {step}"], "nodes": 2, "idempotency_key": step}
        (hub.log.parent / "die-after").write_text(step)
        assert ada.api.post("jobs", json=request).status_code == 503
        hub.start()
        assert len(ada.api.get("jobs").json()) == done + (step != "checks")
        ada.api.post("jobs", json=request).raise_for_status()
        wait_until(lambda: ada.api.get("jobs").json()[0]["state"] != "queued", what="the launch")
    jobs = ada.api.get("jobs").json()
    assert [finished(ada, job["id"])["state"] for job in jobs] == ["succeeded"] * len(steps)
    reader = submit(ada, f"for step in {' '.join(steps)}; do sort $step; done")
    finished(ada, reader)
    assert log_of(ada, reader) == "0\n1\n" * len(steps)
    wait_until(lambda: not leftovers(hub), what="the clean-up")


def test_one_key_makes_one_job(hub, ada):
    request = {"command": ["true"], "idempotency_key": "once"}
    with ThreadPoolExecutor(6) as threads:
        ids = set(threads.map(lambda _: ada.api.post("jobs", json=request).json()["id"], range(6)))
    assert [job["id"] for job in ada.api.get("jobs").json()] == list(ids)
    changed = ada.api.post("jobs", json=request | {"command": ["false"]})
    assert (changed.status_code, changed.json()["reason"]) == (409, "key_reused")
    bob = hub.user()
    assert bob.api.post("jobs", json=request).json()["id"] not in ids
    bob.clean_up()


def test_a_dry_run_and_a_refusal_change_nothing(hub, ada):
    request = {
        "command": ["true"],
        "name": "n" * 80,
        "gpu": "h100:8",
        "nodes": 12,
        "env": {"HF_TOKEN": "hf_private"},
    }
    refused = ada.api.post("jobs", json=request).json()
    assert (refused["reason"], refused["field"]) == ("more_than_the_cluster", "nodes")
    preview = ada.api.post("jobs", json=request | {"dry_run": True})
    assert [each["kind"] for each in preview.json()["manifests"]][-3:] == ["Job", "NetworkPolicy", "Service"]
    assert preview.json()["warnings"] == [refused["message"]]
    assert "hf_private" not in preview.text
    for wrong, reason in (
        ({"launcher": "torchrn"}, "no_such_launcher"),
        ({"node_selector": {"rack": "9"}}, "no_nodes"),
    ):
        assert ada.api.post("jobs", json={"command": ["true"], **wrong}).json()["reason"] == reason
    assert (ada.api.get("jobs").json(), hub.objects_of(ada)) == ([], [])


@pytest.mark.slow
def test_a_job_outlives_its_dev_pod_and_can_be_run_again(hub, ada):
    pod = ada.up()
    script = (
        "echo $GREETING from $PWD; env | grep -c JUPYTERHUB_; until [ -e /data/go-on ]; do sleep 0.1; done"
    )
    run = "/opt/devpod/bin/devpodctl run --detach --json --name first --env GREETING=hi"
    command = f"cd /data && {run} -- sh -c '{script}'"
    job_id = json.loads(hub.run_in(pod, command))["id"]
    ada.down()
    has_said(ada, job_id, "hi from /data\n0\n")
    submit(ada, "touch /data/go-on")
    assert finished(ada, job_id)["state"] == "succeeded"

    again = finished(ada, ada.api.post(f"jobs/{job_id}/rerun").json()["id"])
    assert (again["name"], log_of(ada, again["id"])) == ("first", "hi from /data\n0\n")
    assert [job["id"] for job in ada.api.get("jobs?search=FIRST&state=succeeded&gpu_type=cpu").json()] == [
        again["id"],
        job_id,
    ]
    assert ada.api.get("jobs?search=%25").json() == []


def test_a_sweep_keeps_to_max_parallel_and_gathers_results(ada):
    script = """
    mkdir /data/$0 || exit 9; sleep 0.5; ls /data | wc -l; rmdir /data/$0
    echo '{"loss": {{ lr }}}' > $DEVPOD_OUTPUT_DIR/results.json; [ $0 != 2-0.5 ]
    """
    grid = {"seed": ["1", "2"], "lr": ["0.25", "0.5"]}
    sweep_id = submit(ada, ["sh", "-c", script, "{{ seed }}-{{ lr }}"], sweep=grid, max_parallel=2)

    def at_most_two_run():
        states = [trial["state"] for trial in ada.api.get(f"jobs/{sweep_id}/trials").json()]
        assert states.count("starting") + states.count("running") <= 2
        return read_job(ada, sweep_id)["finished_at"]

    wait_until(at_most_two_run, 180, "the sweep")
    (sweep,) = ada.api.get("jobs").json()
    assert (sweep["kind"], sweep["state"], sweep["trial_counts"]) == (
        "sweep",
        "failed",
        {"succeeded": 3, "failed": 1},
    )
    trials = ada.api.get(f"jobs/{sweep_id}/trials").json()
    assert [
        (*trial["parameters"].values(), trial["results"]["loss"], trial["exit_code"]) for trial in trials
    ] == [
        ("1", "0.25", 0.25, 0),
        ("1", "0.5", 0.5, 0),
        ("2", "0.25", 0.25, 0),
        ("2", "0.5", 0.5, 1),
    ]
    assert trials[3]["output_dir"] == f"/outputs/{sweep_id}/4"
    again = ada.api.post(f"jobs/{trials[3]['id']}/rerun").json()
    assert (again["kind"], again["command"][-1]) == ("job", "2-0.5")


@pytest.mark.slow
def test_a_thousand_trials_are_cancelled_as_one(hub, ada):
    grid = {name: [str(number) for number in range(10)] for name in "abc"}
    request = {"command": ["sleep", "600.{{a}}{{b}}{{c}}"], "sweep": grid, "max_parallel": 1}
    sweep_id = ada.api.post("jobs", json=request).json()["id"]
    assert ada.api.post("jobs", json=request).json()["reason"] == "too_many_jobs"
    assert read_job(ada, f"{sweep_id}-1000")["reason"] == "max_parallel"
    ada.api.post(f"jobs/{sweep_id}/cancel")
    sweep = finished(ada, sweep_id)
    assert (sweep["state"], sweep["trial_counts"]) == ("cancelled", {"cancelled": 1000})


def test_secrets_reach_their_owners_pods_and_jobs_and_nothing_else(hub, ada):
    value, bob = "s3cret $(HOME)\nsecond line", hub.user()
    answers = [
        ada.api.put("secrets/variables/HF_TOKEN", json={"value": value}),
        ada.api.put("secrets/variables/DROPPED", json={"value": "s3cret"}),
        ada.api.put(
            "secrets/registries/registry.example:5000", json={"username": "ada", "password": "s3cret"}
        ),
        ada.api.delete("secrets/variables/DROPPED"),
        ada.api.get("secrets"),
        ada.api.post("jobs", json={"command": ["true"], "dry_run": True}),
        ada.api.post("pods", json={"dry_run": True}),
    ]
    assert all(answer.is_success for answer in answers)
    assert [secret["name"] for secret in answers[4].json()] == ["registry.example:5000", "HF_TOKEN"]
    assert (
        ada.api.put("secrets/variables/NVIDIA_VISIBLE_DEVICES", json={"value": "all"}).json()["reason"]
        == "bad_variable"
    )
    assert bob.api.delete("secrets/variables/HF_TOKEN").json()["reason"] == "no_such_secret"

    script = 'printf %s "$HF_TOKEN$DROPPED"'
    jobs = [(user, submit(user, script)) for user in (ada, bob)]
    pod = ada.up()
    assert hub.run_in(pod, script) == value
    assert [log_of(user, job_id, follow=1) for user, job_id in jobs] == [value, ""]

    (pull_secret,) = json.loads(hub.kubectl("get", "pod", pod["kubernetes_name"], "--output=json"))["spec"][
        "imagePullSecrets"
    ]
    stored = json.loads(hub.kubectl("get", "secret", pull_secret["name"], "--output=json"))["data"][
        ".dockerconfigjson"
    ]
    assert json.loads(base64.b64decode(stored)) == {
        "auths": {"registry.example:5000": {"auth": "YWRhOnMzY3JldA=="}}
    }
    elsewhere = [answer.content for answer in answers] + [
        hub.log.read_bytes(),
        (hub.log.parent / "devpod.sqlite").read_bytes(),
    ]
    assert not any(b"s3cret" in place for place in elsewhere)


def test_typed_text_runs_as_it_was_meant(ada):
    text = """
        echo preparing  # it's quick
        echo '{"loss": NaN, "curve": [1], "seed": {{ seed }}}' > {{ output_dir }}/results.json
        echo "${PATH%%:*}" $RUN
          # --resume last.pt
          --last
    """
    env = {"PATH": "/x/bin:$PATH", "RUN": "{{ job_id }}"}
    sweep = ada.api.post("jobs", json={"command": text, "env": env, "sweep": {"seed": "0-1"}}).json()["id"]
    words = submit(ada, ["A=1", "echo", "--out_dir=$DEVPOD_OUTPUT_DIR", "$NODE_RANK", "$A"])
    assert finished(ada, f"{sweep}-2")["results"] == {"loss": "NaN", "seed": 1}
    assert log_of(ada, f"{sweep}-2").startswith(f"preparing\n/x/bin {sweep}-2 --last\n")
    assert log_of(ada, words, follow=1) == f"--out_dir=/outputs/{words} 0 1\n"
    refused = ada.api.post("jobs", json={"command": "echo it's"})
    assert (refused.status_code, refused.json()["field"]) == (400, "command")


def test_a_secret_over_the_limit_is_refused_and_one_already_stored_is_named_at_a_start(hub, ada):
    value = "日" * 50_000
    assert "150,000 bytes" in ada.api.put("secrets/variables/BIG", json={"value": value}).json()["message"]
    ada.api.put("secrets/variables/BIG", json={"value": "x"}).raise_for_status()
    pod = ada.api.post("pods", json={"dry_run": True}).json()["manifests"][-1]
    name = main_container(pod)["envFrom"][-1]["secretRef"]["name"]
    patch = hub.log.parent / "big.json"
    patch.write_text(json.dumps({"stringData": {"BIG": value}}))
    hub.kubectl("patch", "secret", name, f"--patch-file={patch}")
    for answer in (ada.api.post("jobs", json={"command": ["true"]}), ada.api.post("pods", json={})):
        assert "devpodctl secret rm BIG" in answer.json()["message"]
    ada.api.delete("secrets/variables/BIG").raise_for_status()
    assert ada.api.post("jobs", json={"command": ["true"], "dry_run": True}).is_success
