"""What a job writes beside its code, or in /tmp, outlasts it however it ends."""

import gzip
import hashlib
import os
import signal
import time

import pytest

from tests.agent.local_pod import PIPES, finish, sign
from tests.agent.storage.tars import contents, tar_of
from tests.support import wait_until

CODE = [("train.py", b"code"), ("conf/a.yaml", b"aaaa"), ("conf/b.yaml", b"bbbb"), ("data", "/data")]


@pytest.fixture
def output(pod):
    return pod.folder / "outputs" / "j1"


@pytest.fixture
def variables(pod, output):
    archive = gzip.compress(tar_of(*CODE))
    digest = hashlib.sha256(archive).hexdigest()
    (pod.home / f"{digest}.tar.gz").write_bytes(archive)
    return {
        "DEVPOD_SNAPSHOTS": str(pod.home),
        "DEVPOD_SNAPSHOT": digest,
        "DEVPOD_OUTPUT_DIR": str(output),
        "DEVPOD_JOB_ID": "j1",
    }


def kept(output):
    return {name: data for name, data in contents(output).items() if not name.startswith("logs/")}


def test_what_is_created_or_changed_is_kept_but_no_cache_or_environment(pod, output, variables):
    script = """
        mkdir -p out __pycache__ env/lib; echo weights >out/ckpt.pt; cp -p conf/b.yaml conf/a.yaml
        touch __pycache__/a.pyc env/pyvenv.cfg env/lib/torch.so; exit 3
    """
    job = pod.job("sh", "-c", script, env=variables)
    assert job.returncode == 3
    assert kept(output) == {"workdir/out/ckpt.pt": b"weights\n", "workdir/conf/a.yaml": b"bbbb"}
    assert job.stdout.endswith(f"is kept in {output}/workdir: out/ckpt.pt, conf/a.yaml.\n")


def test_a_job_that_writes_nothing_leaves_only_its_log(pod, output, variables):
    assert pod.job("cat", f"{pod.folder}/tmp/code/train.py", env=variables).stdout == "code"
    assert os.listdir(output) == ["logs"]
    assert os.listdir(output.parent) == ["j1"]


def test_a_job_that_empties_its_output_folder_keeps_its_code_and_its_log(pod, output, variables):
    job = pod.job("sh", "-ec", "echo before; rm -r $DEVPOD_OUTPUT_DIR; cat train.py >copy", env=variables)
    assert (job.returncode, kept(output)) == (0, {"workdir/copy": b"code"})
    assert (output / "logs/attempt-1/rank-0.log").read_text() == job.stdout


@pytest.mark.parametrize("first", ["echo 1 >ckpt", "true"])
def test_a_folder_of_the_jobs_own_named_workdir_stays_its_own(pod, output, variables, first):
    script = f"mkdir {output}/workdir; echo own >{output}/workdir/train.py; {first}"
    pod.job("sh", "-c", script, env=variables)
    job = pod.job("sh", "-c", "cp train.py ckpt", env=variables | {"DEVPOD_ATTEMPT": "2"})
    assert kept(output) == {"workdir/train.py": b"own\n", "workdir-2/ckpt": b"code"}
    assert job.stdout.endswith(f"{output}/workdir-2: ckpt.\n")


def test_what_is_written_above_the_code_is_kept_and_the_next_attempt_finds_it(pod, output, variables):
    for attempt in "12":
        script = "mkdir -p ../out; echo $DEVPOD_ATTEMPT >>../out/ckpt"
        job = pod.job("sh", "-c", script, env=variables | {"DEVPOD_ATTEMPT": attempt})
    assert kept(output) == {"beside-workdir/out/ckpt": b"1\n2\n"}
    assert job.stdout.endswith(f"is kept in {output}/beside-workdir: out.\n")


def test_an_absolute_link_to_a_checkpoint_still_leads_there(pod, output, variables):
    pod.job("sh", "-c", "echo 1 >ckpt; ln -s $PWD/ckpt conf/latest", env=variables)
    assert (output / "workdir/conf/latest").read_text() == "1\n"


def test_a_file_has_the_jobs_own_path_and_time_so_no_cache_takes_it_for_an_older_one(pod, output, variables):
    before = time.time()
    path, mtime = pod.job("sh", "-c", "realpath train.py; stat -c %Y train.py", env=variables).stdout.split()
    assert path == f"{output}.running/rank-0/workdir/train.py"
    assert before - 4 < int(mtime) <= time.time()


@pytest.mark.parametrize("is_node_lost", [False, True])
def test_a_killed_job_keeps_its_checkpoint_and_the_next_attempt_finds_it(
    pod, output, variables, is_node_lost
):
    sidecar = None if is_node_lost else pod.serve("sidecar", env=variables, stdout=PIPES["stdout"])
    job = pod.start_job("sh", "-c", "echo 1 >ckpt; printf $$; exec sleep 60", env=variables)
    log = output / "logs/attempt-1/rank-0.log"
    wait_until(lambda: log.exists() and log.read_text())
    job.kill()
    os.kill(int(log.read_text()), signal.SIGKILL)
    job.wait()
    if sidecar:
        sidecar.terminate()
        finish(sidecar)
        assert log.read_text().splitlines()[1].endswith(f"is kept in {output}/workdir: ckpt.")
        assert kept(output) == {"workdir/ckpt": b"1\n"}

    pod.job("sh", "-c", "cat train.py >>ckpt", env=variables | {"DEVPOD_ATTEMPT": "2"})
    assert kept(output) == {"workdir/ckpt": b"1\ncode"}


def test_the_sidecar_sends_a_killed_jobs_outputs_off_its_scratch_disk(new_pod, pod, variables):
    files = new_pod()
    files.serve("files", env={"DEVPOD_OUTPUTS": str(files.home), "DEVPOD_SNAPSHOTS": str(pod.home)})
    ticket = sign(files.hub_key, use="files", job="j1")
    variables |= {"NODE_RANK": "1", "DEVPOD_COLLECTOR": files.url, "DEVPOD_COLLECTOR_TICKET": ticket}
    variables["DEVPOD_SNAPSHOTS"] = ""
    sidecar = pod.serve("sidecar", env=variables, stdout=PIPES["stdout"])
    assert pod.job("sh", "-c", "echo 1 >ckpt; kill -9 $PPID", env=variables).returncode == -signal.SIGKILL
    sidecar.terminate()
    finish(sidecar)
    assert kept(files.home / "j1") == {"rank-1/workdir/ckpt": b"1\n"}


def test_a_sidecar_that_stops_early_leaves_a_running_jobs_code_alone(pod, output, variables):
    sidecar = pod.serve("sidecar", env=variables, stdout=PIPES["stdout"])
    job = pod.start_job("sh", "-c", "echo up; sleep 60", env=variables, **PIPES)
    job.stdout.readline()
    sidecar.terminate()
    finish(sidecar)
    assert (output.parent / "j1.running/rank-0/workdir/train.py").exists()
    job.terminate()
    finish(job)


def test_ranks_write_apart_and_a_retry_gives_each_what_the_others_wrote(pod, output, variables):
    # The ranks run one after the other here, so neither waits for its peer.
    (pod.root / "agent/devpod_spawner/agent/job/peers.py").write_text("def wait_for_peers(*_): pass")

    def run(rank, attempt, script):
        place = {"NODE_RANK": str(rank), "DEVPOD_ATTEMPT": str(attempt), "NNODES": "2"}
        return pod.job("sh", "-c", script, env=variables | place).stdout

    first = "mkdir out; echo $NODE_RANK | tee out/log >out/shard$NODE_RANK"
    # The next attempt dates its code at about these times.
    dates = "for n in 0 1 2 3 4 5 6; do touch -d @$(($(date +%s) + n - 2)) t$n; done"
    run(0, 1, f"{first}; echo new >conf/a.yaml; {dates}")
    assert f"{output}/rank-1/workdir" in run(1, 1, first)
    before = kept(output)
    assert (before["workdir/out/log"], before["rank-1/workdir/out/log"]) == (b"0\n", b"1\n")
    for rank in (0, 1):
        run(1 - rank, 2, "kill -9 $PPID")  # which leaves its folder as it is while it runs
        assert run(rank, 2, "cat out/* conf/a.yaml; ls t? | wc -l").startswith(f"{rank}\n0\n1\nnew\n7\n")
    run(0, 3, "true")
    assert kept(output) == before


def test_a_home_is_copied_only_when_it_is_on_scratch(pod, output):
    for on_scratch, expected in (("", {}), (str(pod.home), {"home/model": b"w\n"})):
        variables = {"DEVPOD_OUTPUT_DIR": str(output), "DEVPOD_ON_SCRATCH": on_scratch}
        pod.job("sh", "-c", "echo w | tee model >.netrc", env=variables)
        assert kept(output) == expected


def test_what_is_left_in_tmp_is_kept_up_to_a_limit_without_litter_or_private_files(pod, output):
    (tmp := pod.folder / "temporary").mkdir()
    script = f"""
        cd {tmp}; mkdir test-clm torchinductor_ada; echo w | tee test-clm/model torchinductor_ada/k >token
        chmod 600 token; truncate -s 2G huge
    """
    job = pod.job("sh", "-c", script, env={"DEVPOD_OUTPUT_DIR": str(output)})
    assert kept(output) == {"tmp/test-clm/model": b"w\n"}
    lost, saved = job.stdout.splitlines()
    assert "Not kept" in lost
    assert f"huge in {tmp}" in lost
    assert saved.endswith(f"is kept in {output}/tmp: test-clm.")


def test_a_trial_keeps_a_large_entry_of_tmp_only_if_its_command_names_it(pod, output):
    (tmp := pod.folder / "temporary").mkdir()
    script = f"cd {tmp}; echo w >plot; truncate -s 17M cifar {tmp}/model"
    job = pod.job("sh", "-c", script, env={"DEVPOD_OUTPUT_DIR": str(output), "DEVPOD_PARAMETERS": "{}"})
    assert kept(output).keys() == {"tmp/plot", "tmp/model"}
    assert f"cifar in {tmp}" in job.stdout
