"""Jobs with their projects' packages, from an index that pods reach."""

import hashlib
import json
from contextlib import ExitStack, chdir

import pytest

from tests.support.jobs import finished, log_of, submit
from tests.support.package_index import package_index


@pytest.fixture
def index(sandbox, tmp_path_factory):
    with ExitStack() as stack:
        with sandbox.network():
            served = stack.enter_context(
                package_index(tmp_path_factory.mktemp("index"), sandbox.public_address)
            )
        served.add("tool", "1.0", "torch")
        served.add("torch", "99")
        yield served


@pytest.fixture
def project(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("project")):
        yield folder


def test_a_projects_packages_are_built_once_before_it_takes_gpus(sandbox, user, index, project):
    (project / "requirements.txt").write_text("tool\n")
    (project / ".env").write_text(f"PIP_INDEX_URL={index.url}\n")
    run = ("run", "--gpu=h100", "--env-file=.env", "--json", "--")
    first = user.ctl(*run, "sh", "-c", "tool; git config user.name")
    assert "+ tool==1.0" in first.stderr
    assert f"tool 1.0\n{user.name}\n" in first.stderr
    preparation = user.api.get(f"jobs/{json.loads(first.stdout)['id']}-prepare").json()
    assert (preparation["state"], preparation["gpus"]) == ("succeeded", 0)
    assert not any("torch-99" in path for path in index.requests)

    index.requests.clear()
    (project / "train.py").write_text("edited")
    second = json.loads(user.ctl(*run, "tool").stdout)
    assert (log_of(user, second["id"]), index.requests) == ("tool 1.0\n", [])
    assert user.api.get(f"jobs/{second['id']}-prepare").status_code == 404


@pytest.mark.slow
def test_a_failed_build_holds_no_gpu_and_ranks_share_a_good_one(sandbox, user, index, project):
    (project / "requirements.txt").write_text("absent\n")
    (project / "train.py").write_text("import tool; print('has', tool.VERSION, open('made').read())")
    run = ("run", "--gpu=h100", f"--env=PIP_INDEX_URL={index.url}", "--json")
    failed = user.ctl(*run, "--", "python", "train.py", check=False)
    job = json.loads(failed.stdout)
    assert (job["reason"], job["started_at"], failed.returncode) == ("environment_failed", None, 78)
    assert "absent was not found" in failed.stderr
    assert "absent was not found" in log_of(user, job["id"])

    (project / "requirements.txt").write_text("torch\n")
    setup = "--setup=pip install --quiet tool && echo once > made"
    trust = f"--env=PIP_TRUSTED_HOST={sandbox.public_address}"
    ranks = user.ctl(*run, setup, trust, "--nodes=2", "--launcher=torchrun", "--", "train.py").stderr
    assert (ranks.count("has 1.0 once"), ranks.count("Building the environment")) == (2, 1)


@pytest.mark.slow
def test_a_job_from_a_pod_runs_in_the_activated_venv_and_git_knows_the_user(new_user):
    (user := new_user()).up()
    script = "python -m venv --without-pip --system-site-packages v && . v/bin/activate && devpodctl run --detach -- "
    job_id = user.ssh(f"{script} sh -c 'command -v python; cat $(command -v torchrun)'").stdout.strip()
    assert finished(user, job_id)["state"] == "succeeded"
    assert log_of(user, job_id).count("/workspace/v/bin/python") == 2
    shell = user.ssh(". v/bin/activate && devpodctl shell --gpu h100 -- 'command -v python'")
    assert shell.stdout == "/workspace/v/bin/python\n"
    assert user.ssh("git config user.name").stdout == f"{user.name}\n"


@pytest.mark.slow
def test_data_is_staged_before_a_job_takes_gpus(user, index):
    (index.folder / "words").write_text("staged")
    data = [{"name": "early", "url": f"{index.url}words", "sha256": hashlib.sha256(b"staged").hexdigest()}]
    good = submit(user, "cat /data/early/words", gpu="h100", data=data)
    bad = submit(user, "true", gpu="h100", data=[data[0] | {"name": "wrong", "sha256": "0" * 64}])
    job, preparation = finished(user, good), finished(user, f"{good}-prepare")
    assert (job["state"], preparation["gpus"], log_of(user, good)) == ("succeeded", 0, "staged")
    job = finished(user, bad)
    assert (job["reason"], job["attempts"]) == ("cannot_start", [])
    assert "It used no GPU time" in job["message"]
