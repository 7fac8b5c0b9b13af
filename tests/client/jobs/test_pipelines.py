"""What the client sends for a pipeline and for a rerun."""

import pytest

from devpod_spawner.client import Client, DevPodError
from devpod_spawner.client.models import Job
from devpod_spawner.core.api.requests import RerunJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from tests.client.scripted import ctl, job

PIPELINE = """\
name: nightly
workdir: /data
gpu: h100
at: 2030-01-12T09:00+01:00
env: {A: 1, B: 1}
steps:
  - name: prepare
    gpu: cpu
    command: python prepare.py
  - name: train
    env: {B: 2}
    sweep: {lr: [1e-3, 1e-4]}
    requeue: 1
    command: [train.py, "{{ lr }}"]
  - name: report
    after_any: train
    command: [cat, {{ train.output_dir }}]
"""


@pytest.fixture
def file(signed_in, tmp_path):
    signed_in.routes["POST pipelines"] = 201, job(kind="pipeline")
    (tmp_path / "p.yaml").write_text(PIPELINE)
    return tmp_path / "p.yaml"


def test_keys_beside_the_steps_are_defaults_and_flags_win(signed_in, file):
    Client().run(file=file, env={"A": 3}, max_parallel=1, after=Job.from_json(job()))
    sent = SubmitPipeline(**signed_in.requests[-1].body)
    prepare, train, report = sent.steps
    assert (sent.name, sent.after, prepare.after) == ("nightly", ["j1"], [])
    assert [step.gpu for step in sent.steps] == ["cpu", "h100", "h100"]
    assert (prepare.env, train.env) == ({"A": "3", "B": "1"}, {"A": "3", "B": "2"})
    assert [step.max_parallel for step in sent.steps] == [None, 1, None]
    assert [bool(step.at) for step in sent.steps] == [True, False, False]
    assert (train.requeues, report.after_any, report.command[1]) == (1, ["train"], "{{ train.output_dir }}")


def test_options_beside_steps_in_python_are_defaults_too(signed_in, file):
    steps = [{"name": "a", "command": "a", "cpu": 2}, {"name": "b", "command": ["b", 3], "gpu": "cpu"}]
    Client().run(steps=steps, gpu="h100", workdir="/data")
    first, second = SubmitPipeline(**signed_in.requests[-1].body).steps
    assert (first.gpu, first.cpu, second.gpu, second.command) == ("h100", "2", "cpu", ["b", "3"])


@pytest.mark.parametrize(
    ("field", "line"), [("steps.0.gpu", 8), ("steps.1.gpu", 3), ("steps.2", 15), ("name", 1)]
)
def test_a_refusal_points_at_the_steps_line_or_at_the_default_that_it_took(signed_in, file, field, line):
    signed_in.routes["POST pipelines"] = 400, {"message": "No.", "reason": "bad_request", "field": field}
    with pytest.raises(DevPodError, match=f"line {line}: ") as refused:
        Client().run(file=file)
    assert refused.value.field == field


def test_a_command_belongs_in_each_step_and_nowhere_else(signed_in, file):
    with pytest.raises(DevPodError, match="commands are in its steps"):
        Client().run("python x.py", file=file)
    file.write_text(PIPELINE.replace("    command: python prepare.py\n", ""))
    with pytest.raises(DevPodError, match=r"line 7: .*prepare needs a command"):
        Client().run(file=file)


def test_a_rerun_sends_only_what_differs(signed_in):
    signed_in.routes["POST jobs/j0/rerun"] = 201, job()
    Client().rerun("j0")
    assert signed_in.requests[-1].body.keys() == {"idempotency_key"}
    ctl("rerun", "j0", "--detach", "--resume", "--for", "12h", "--requeue", "1", "--", "python", "b.py")
    sent = RerunJob(**signed_in.requests[-1].body)
    assert (sent.resume, sent.failed) == (True, False)
    assert sent.changes == {"duration": "12h", "requeue": 1, "command": ["python", "b.py"]}


@pytest.mark.parametrize(("first", "file"), [({}, "requirements.txt"), ({"python_env": {}}, None)])
def test_new_code_brings_its_first_list_of_packages_and_not_its_sbatch_script(signed_in, home, first, file):
    (home / "requirements.txt").write_text("tqdm")
    signed_in.routes["GET jobs/j0/request"] = {"command": ["sbatch", "a"], "batch_script": "true", **first}
    signed_in.routes["POST jobs/j0/rerun"] = {"manifests": [], "warnings": []}
    assert "keeps the sbatch script" in ctl("rerun", "j0", "--snapshot", "--dry-run").stderr
    assert signed_in.requests[-1].body["changes"].get("python_env", {}).get("file") == file
