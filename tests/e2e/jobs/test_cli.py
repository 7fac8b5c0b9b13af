"""Jobs from a laptop, for a user with no dev pod. They are submitted together, to run side by side."""

import json
from contextlib import chdir

import httpx
import jsonschema
import pytest
import yaml

from devpod_spawner.client.jobs.files.keys import JOB_SCHEMA
from tests.agent.storage.tars import contents
from tests.client.background import Background
from tests.support import wait_until
from tests.support.free_ports import free_port

TRIAL = """#!/bin/sh
echo "$1 $2 $GREETING $(ls)" | tr '\\n' ' '
echo "{\\"loss\\": $(printf %s "$1" | wc -c)}" > "$DEVPOD_OUTPUT_DIR/results.json"
"""
SWEEP = """\ufeff# Saved on Windows\r
command: ./trial.sh {{ lr }} no\r
sweep:\r
  lr: [3e-4, 010]\r
"""
SERVER = "echo up $NODE_RANK; cd /tmp; echo $NODE_RANK > rank; exec python -m http.server 8000"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"trial.sh": TRIAL, "job.yaml": SWEEP, ".gitignore": "*.pt", "model.pt": ""}.items():
        (folder / name).write_text(text)
    (folder / "trial.sh").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def ada(new_user, project):
    user = new_user()
    with chdir(project):
        user.run("git", "init", "-q")
        user.run("git", "add", ".")
        user.run("git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", "commit", "-qm", "Start")
        user.ctl("secret", "set", "GREETING", input="hel lo\n")
        two_nodes = ("--no-snapshot", "--nodes", "2", "--name", "serving")
        user.server = user.ctl("run", "--detach", *two_nodes, "--", "sh", "-c", SERVER).stdout.strip()
        user.sweep = user.ctl("run", "--detach", "-f", "job.yaml").stdout.strip()
        yield user
    user.clean_up()


def test_a_sweep_from_a_file_runs_in_a_snapshot_and_is_fetched_whole(ada, tmp_path):
    table = [line.split() for line in ada.ctl("wait", ada.sweep).stdout.splitlines()]
    assert [row[1:4] for row in table[:3]] == [
        ["STATE", "lr", "loss"],
        ["succeeded", "3e-4", "4"],
        ["succeeded", "010", "3"],
    ]
    assert ada.ctl("logs", f"{ada.sweep}-2").stdout == "010 no hel lo job.yaml trial.sh "
    trial = json.loads(ada.ctl("jobs", f"{ada.sweep}-1", "--json").stdout)
    assert (trial["git_commit"], trial["git_dirty"]) == (
        ada.run("git", "rev-parse", "HEAD").stdout.strip(),
        False,
    )

    ada.ctl("fetch", ada.sweep, tmp_path)
    assert json.loads((tmp_path / "1/results.json").read_text()) == {"loss": 4}
    assert (tmp_path / "1/logs/attempt-1/rank-0.log").read_text().startswith("3e-4 no")


def test_an_unchanged_folder_is_not_uploaded_again_and_a_rerun_keeps_its_code(ada, project):
    first = ada.ctl("run", "--detach", "--idempotency-key", "once", "--", "cat", "job.yaml")
    assert "Snapshot unchanged" in first.stderr
    assert (
        ada.ctl("run", "--detach", "--idempotency-key", "once", "--", "cat", "job.yaml").stdout
        == first.stdout
    )
    (project / "job.yaml").write_text("edited")
    assert "Saved on Windows" in ada.ctl("rerun", first.stdout.strip()).stdout


def test_logs_ssh_and_forward_reach_each_rank(ada):
    with Background("devpodctl", "logs", ada.server, env=ada.env) as logs:
        logs.wait_for("[rank 0] up 0\n")
        logs.wait_for("[rank 1] up 1\n")
    assert "\nup 1\n" in "\n" + ada.ctl("logs", ada.server, "--rank", "1", "--no-follow").stdout
    assert ada.ctl("ssh", ada.server, "--", "cat", "/tmp/rank").stdout == "0\n"
    assert ada.ssh("cat /tmp/rank", host=f"devpod-{ada.server}_1").stdout == "1\n"
    assert ada.server in ada.ctl("jobs", "--state", "active", "--search", "serving").stdout

    port = free_port()
    with Background(
        "devpodctl", "forward", ada.server, f"{port}:8000", "--rank", "1", env=ada.env
    ) as forward:
        forward.wait_for("Forwarding until")
        wait_until(lambda: "Serving HTTP" in ada.ctl("logs", ada.server, "--rank", "1", "--no-follow").stdout)
        assert httpx.get(f"http://127.0.0.1:{port}/rank", trust_env=False).text == "1\n"
        ada.ctl("cancel", ada.server)
        assert forward.process.wait(60) == 1


def test_secrets_are_listed_by_name_and_masked_in_a_dry_run(ada):
    ada.ctl("secret", "set", "registry.example.org:5000", "--registry", "--username", "ada", input="hel lo")
    shown = ada.ctl("secret", "ls", "--json").stdout + ada.ctl("run", "--dry-run", "--", "true").stdout
    assert "GREETING" in shown
    assert "hel lo" not in shown
    ada.ctl("secret", "rm", "registry.example.org:5000", "--registry")
    assert [each["name"] for each in ada.api.get("secrets").json()] == ["GREETING"]


def test_the_hubs_refusal_of_a_files_value_gives_its_line(ada):
    error = ada.ctl("run", "-f", "-", input="command: [a]\n\nlauncher: torchrn", check=False).stderr
    assert "line 3: launcher:" in error
    assert "torchrun" in error


def test_a_madengine_config_becomes_manifests(ada):
    config = {
        "gpu_vendor": "NVIDIA",
        "k8s": {
            "gpu_count": 2,
            "cpu": "100m",
            "memory": "1Gi",
            "backoff_limit": 1,
            "recreate_shared_data_pvc": True,
        },
        "distributed": {"launcher": "torchrun", "nnodes": 2, "master_port": 23456},
        "env_vars": {"_note": "x", "NCCL_DEBUG": "INFO"},
    }
    done = ada.ctl("run", "-f", "-", "--dry-run", "--", "train.py", input=json.dumps(config))
    assert "never deletes data" in done.stderr
    [job] = (each["spec"] for each in yaml.safe_load_all(done.stdout) if each["kind"] == "Job")
    [container] = job["template"]["spec"]["containers"]
    assert (job["parallelism"], int(container["resources"]["limits"]["nvidia.com/gpu"])) == (2, 2)
    assert {"name": "MASTER_PORT", "value": "23456"} in container["env"]


def test_the_hub_publishes_the_schema(sandbox):
    schema = httpx.get(f"{sandbox.url}/hub/devpod/job.schema.json", trust_env=False).json()
    assert schema == JOB_SCHEMA
    jsonschema.validate(yaml.safe_load(SWEEP), schema)


def test_a_checkpoint_beside_the_code_outlasts_a_kill_and_is_fetched(new_user, tmp_path):
    user = new_user()
    (tmp_path / "train.sh").write_text(
        "trap '' TERM; mkdir out; echo weights >out/ckpt.pt; echo saved; sleep 600"
    )
    with chdir(tmp_path):
        job_id = user.ctl("run", "--detach", "--grace", "2s", "--", "sh", "train.sh").stdout.strip()
        wait_until(lambda: "saved" in user.api.get(f"jobs/{job_id}/logs").text, timeout=120)
        user.ctl("cancel", job_id)
        assert user.ctl("logs", job_id).stdout.endswith(f"kept in /outputs/{job_id}/workdir: out/ckpt.pt.\n")
        user.ctl("fetch", job_id)
        assert contents(tmp_path / job_id / "workdir") == {"out/ckpt.pt": b"weights\n"}
        assert f"Not sent (fetched outputs): {job_id}/" in user.ctl("run", "--dry-run", "--", "true").stderr
    user.clean_up()
