from types import SimpleNamespace

import pytest

from devpod_spawner.agent.common.slurm_options import NAMES
from devpod_spawner.client import Client, DevPodError
from devpod_spawner.client.jobs.files.loading import parse
from devpod_spawner.client.jobs.files.sbatch.importer import import_script
from devpod_spawner.core.api.requests import SubmitJob
from tests.client.scripted import ctl, gpu

SIZES = [
    {"count": count, "cpu": 12 * count, "memory_bytes": count << 37, "fits": True} for count in (1, 2, 4, 8)
]
H100, A100 = gpu(sizes=SIZES), gpu(name="a100-80gb", sizes=SIZES)
JOBS = [{"id": "first", "name": "chain"}, {"id": "other", "name": "chained"}]


def script(directives):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in directives.split("; ")) + "srun train\n"


def imported(content, offered=(H100,), **flags):
    job = parse("job.sbatch", content if isinstance(content, bytes) else script(content).encode())
    hub = SimpleNamespace(call=lambda _, path: offered if path == "gpus" else JOBS)
    import_script(job.script, job, flags, hub)
    SubmitJob.model_validate(job.options)
    return job


@pytest.mark.parametrize(
    ("directives", "nodes", "gpus", "cpu", "memory"),
    [
        ("-N 2; --gres=gpu:4; -c 8; --mem=64G", 2, "h100:4", "8", "65536Mi"),
        ("-N2 --gres gpu:H100:2 --mem 4000 # it's two", 2, "h100:2", None, "4000Mi"),
        ("--gres=gpu", 1, "h100:1", None, None),
        (
            "--nodes=2-4; --gpus-per-node=h100:8; --cpus-per-gpu=4; --mem-per-gpu=10gb",
            2,
            "h100:8",
            "32",
            "81920Mi",
        ),
        ("--nodes=4; --ntasks=4; --gpus-per-task=1; --cpus-per-task=4", 4, "h100:1", "4", None),
        ("--ntasks=16; --gpus-per-task=1; -c 2; --mem-per-cpu=1G", 2, "h100:8", "16", "16384Mi"),
        ("--ntasks=8; --tasks-per-node=4; --gres=gpu:4", 2, "h100:4", None, None),
        ("-G 16", 2, "h100:8", None, None),
        ("--gpus=8; --nodes=4", 4, "h100:2", None, None),
        ("--gpus=2; --ntasks-per-gpu=2; --cpus-per-t=3", 1, "h100:2", "12", None),
        ("--tres-per-task=cpu=3,gres/gpu:2; -n 2", 1, "h100:4", "6", None),
        ("-n 6; -N 1; -N 2", 2, "cpu", "3", None),
    ],
)
def test_each_spelling_gives_what_slurm_would(directives, nodes, gpus, cpu, memory):
    job = imported(directives)
    assert [job.options.get(key) for key in ("nodes", "gpu", "cpu", "memory")] == [nodes, gpus, cpu, memory]
    assert job.notes == []


@pytest.mark.parametrize(
    ("directives", "option", "value"),
    [
        *(
            ("-t 90", "duration", "1h30m"),
            ("-t 10:30", "duration", "11m"),
            ("-t 36:00:00", "duration", "1d12h"),
        ),
        *(("-t 2-12", "duration", "2d12h"), ("-t 1-0:30", "duration", "1d30m"), ("-t 0", "duration", None)),
        ("--array=0-8:4,1%2", "sweep", {"task": ["0", "1", "4", "8"]}),
        ("-t 1-0; --time-min=2:00:00", "min_time", "2h"),
        ("-a 1-9%2", "max_parallel", 2),
        ("-d afterok:a:b,afterany:c", "after", ["a", "b"]),
        ("-J chain; -d afterany:c,singleton", "after_any", ["c", "first"]),
        ("--requeue; --no-requeue", "requeue", False),
        ("--mail-type=BEGIN; --mail-type=fail,TIME_LIMIT", "notify", ["start", "fail"]),
        ("--mail-type=NONE", "notify", ["never"]),
        ('--job-name="two words"', "name", "two words"),
        ("--export=ALL,A=1", "env", {"A": "1"}),
        ("-N2; -n8", "env", {"SLURM_NTASKS_PER_NODE": "4"}),
        ("-N2; -n3", "env", {"SLURM_NTASKS": "3"}),
    ],
)
def test_a_directive_becomes_its_option(directives, option, value):
    assert imported(directives).options.get(option) == value


@pytest.mark.parametrize(
    "directives", ["--gres=gpu:a100:2", "-G a100_80g:2", "-G2 -C a100", "-G2 -p gpu-a100-80gb"]
)
def test_a_clusters_name_for_a_gpu_finds_the_hubs(directives):
    job = imported(directives, (H100, A100))
    assert job.options["gpu"] == "a100-80gb:2"
    assert len(job.notes) == 1


@pytest.mark.parametrize(
    "directives", ['-C "a100|h100"', "-C [a100|h100]", "-C (a100|h100)&ib", "-p a100,gpu-h100"]
)
def test_alternatives_become_a_list_of_types(directives):
    job = imported(f"--gres=gpu:2; {directives}", (H100, A100))
    assert job.options["gpu"] == "a100-80gb,h100:2"


def test_an_alternative_that_the_hub_lacks_is_named():
    job = imported("-G2 -C v100|h100", (H100, A100))
    assert job.options["gpu"] == "h100:2"
    assert "No one type of this hub is v100." in job.notes[0]


@pytest.mark.parametrize("directives", ["-p gpu-dev", "-C h100"])
def test_a_script_that_counts_on_its_partitions_gpus_is_told_that_it_has_none(directives):
    [note] = imported(directives).notes
    assert "gets no GPUs" in note


@pytest.mark.parametrize("name", sorted(NAMES))
def test_no_directive_is_passed_over_in_silence(name):
    usual = imported("-G1").options
    try:
        job = imported(f"-G1; --{name}=2")
    except DevPodError as error:
        told = error.message
    else:
        told = "\n".join(job.notes)
        if job.options | {"batch_script": ""} != usual | {"batch_script": ""}:
            return
    assert "line 3" in told
    assert f"--{name}" in told


def test_a_directive_that_slurm_would_skip_is_skipped_and_reported():
    job = imported(b"#!/bin/sh\n##SBATCH -N8\n #SBATCH -N4\necho\n#SBATCH --nodes=2\n")
    assert job.options["nodes"] == 1
    assert [note.split(": ")[:2] for note in job.notes] == [
        ["job.sbatch, line 3", "-N4"],
        ["job.sbatch, line 5", "--nodes"],
    ]


@pytest.mark.parametrize(
    ("directives", "cause"),
    [
        ("--nodes=$N", "Variables are not filled in"),
        ("--nodes = 2", "'2' is not an option"),
        ("\u2013-nodes=2", "plain hyphens"),
        ("--gpus_per_node=8", "Did you mean --gpus-per-node"),
        ("--time=2h", "HOURS:MM:SS"),
        ("--array=0-999999999", "1,000 tasks"),
        ("--array=9-1", "0-15"),
        ("--gres=gpu:v100:1", "no GPU type 'v100'. Add --gpu with one of: h100, a100-80gb"),
        ("--gres=gpu:1", "names no GPU type"),
        ("-d afternotok:a", "cannot be followed"),
        ("-d afterok:a?afterok:b", "cannot be followed"),
        ("hetjob", "alike"),
        ("-J 'open", "quote"),
    ],
)
def test_a_mistake_is_refused_with_its_line(directives, cause):
    with pytest.raises(DevPodError, match=rf"job\.sbatch, line 2: .*{cause}"):
        imported(directives, (H100, A100))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_from_windows_is_the_same_job(encoding):
    saved = script("-N2; -J é").replace("\n", "\r\n").encode(encoding)
    assert imported(saved).options == imported("-N2; -J é").options


def test_flags_win_and_the_command_is_the_scripts_arguments(signed_in, home):
    (home / "job.sh").write_text(script("-N2; --gres=gpu:v100:4; --mem-per-gpu=1G; --mail-type=END"))
    signed_in.routes |= {"GET gpus": [H100], "POST jobs": {"manifests": [], "warnings": []}}
    Client().run_manifests(["--lr", "1"], file="job.sh", gpu="h100", nodes=3, notify="Start, fail")
    sent = SubmitJob.model_validate(signed_in.requests[-1].body)
    assert (sent.command, sent.gpu, sent.nodes) == (["sbatch", "job.sh", "--lr", "1"], "h100:4", 3)
    assert (sent.launcher, sent.memory, sent.notify) == ("slurm", "4096Mi", ["start", "fail"])

    told = ctl(
        "run", "--dry-run", "--snapshot", "--notify", "end", "--notify", "fail", "--", "bash", "job.sh"
    ).stderr
    assert (
        "(-N2, --gres, --mem-per-gpu, --mail-type). To follow them, and to have srun: devpodctl run -f job.sh"
        in told
    )
    assert signed_in.requests[-1].body["notify"] == ["end", "fail"]


@pytest.mark.parametrize(
    ("line", "is_built"), [("srun uv run train.py", True), ("uv sync --extra gpu", False)]
)
def test_a_script_that_makes_its_own_environment_gets_none_of_ours(signed_in, home, line, is_built):
    (home / "job.sh").write_text(script("-N1") + line)
    (home / "requirements.txt").write_text("tqdm")
    signed_in.routes["POST jobs"] = {"manifests": [], "warnings": []}
    Client().run_manifests(file="job.sh", snapshot=True)
    assert ("python_env" in signed_in.requests[-1].body) == is_built


def test_never_stands_alone():
    with pytest.raises(ValueError, match="never cannot go with"):
        SubmitJob.model_validate({"command": ["true"], "notify": ["end,never"]})
