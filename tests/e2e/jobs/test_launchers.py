"""The launchers that need no real GPU, on two nodes with gloo, and the example job files."""

import json
import re
import shutil
from contextlib import chdir

import pytest
import yaml

from devpod_spawner.core.launchers import BUILT_IN
from sandbox.layout import REPO

EXAMPLES = REPO / "examples"
# `--n` and `--m` begin several of each tool's own options.
AWKWARD = [
    "--",
    "--n",
    "--m",
    "-m",
    "--help",
    "--nnodes=9",
    "$(NODE_RANK)",
    "$$HOME",
    "${local_rank}",
    "two  words",
    "",
    "'\"",
    "é",
]
PROBE = """
import json, runpy, sys
sys.stdout.write(f"arguments {json.dumps(sys.argv[2:])}\\n")
sys.argv[1:], example = ["--steps", "50"], sys.argv[1]
runpy.run_path(example, run_name="__main__")
"""
COMMANDS = {
    "torchrun": ["probe.py", "train_ddp.py"],
    "accelerate": ["python", "probe.py", "train_accelerate.py"],
    "deepspeed": ["python", "-m", "probe", "train_ddp.py"],
}


@pytest.fixture(scope="module")
def researcher(new_user):
    user = new_user()
    shutil.copytree(EXAMPLES, user.home / "code")
    (user.home / "code/probe.py").write_text(PROBE)
    yield user
    user.clean_up()


@pytest.fixture(scope="module")
def jobs(researcher):
    """All three at once."""
    with chdir(researcher.home / "code"):
        submit = ("run", "--detach", "--json", "--file")
        return {
            name: json.loads(researcher.ctl(*submit, f"{name}.yaml", "--", *command, *AWKWARD).stdout)["id"]
            for name, command in COMMANDS.items()
        }


@pytest.mark.timeout(600)
@pytest.mark.parametrize("launcher", COMMANDS)
def test_four_processes_on_two_nodes_train_one_model_with_the_arguments_as_typed(researcher, jobs, launcher):
    researcher.ctl("wait", jobs[launcher], check=False, timeout=590)
    job = researcher.api.get(f"jobs/{jobs[launcher]}").json()
    log = researcher.api.get(f"jobs/{job['id']}/logs").text
    assert (job["state"], job["attempt"]) == ("succeeded", 1), log
    assert len({rank["node"] for rank in job["ranks"]}) == 2

    assert [json.loads(line) for line in re.findall(r"\] arguments (.*)", log)] == [AWKWARD] * 4
    first, last = map(float, re.findall(r"step \d+ loss (\S+)", log))
    assert last < first / 3
    weights = dict(re.findall(r"rank (\d) weights (\w+)", log))
    assert sorted(weights) == ["0", "1", "2", "3"]
    assert len(set(weights.values())) == 1


@pytest.mark.parametrize("name", sorted({launcher.__name__ for launcher in BUILT_IN.values()} | {"sweep"}))
def test_the_example_job_file_is_accepted(researcher, name):
    file = EXAMPLES / ("train.sbatch" if name == "slurm" else f"{name}.yaml")
    options = ("--dry-run", "--no-snapshot", "--gpu", "h100:8")  # the sandbox has no AMD GPUs
    manifests = yaml.safe_load_all(researcher.ctl("run", "--file", file, *options).stdout)
    job = next(manifest for manifest in manifests if manifest["kind"] == "Job")
    program = {"plain": "python", "primus": "./primus-cli", "sglang": "sglang.launch_server"}.get(name, name)
    if name in ("megatron", "torchtitan", "sweep"):
        program = "torchrun"
    assert program in job["spec"]["template"]["spec"]["containers"][0]["args"]
