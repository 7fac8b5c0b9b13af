import gzip
import hashlib
import signal
import time

import pytest

from tests.agent.local_pod import PIPES, finish
from tests.agent.storage.tars import tar_of
from tests.support import wait_until


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_it_exits_with_the_commands_code(pod, script, code):
    assert pod.job("sh", "-c", script).returncode == code


def test_arguments_arrive_as_typed_and_nothing_is_added_to_the_output(pod):
    words = ["two words", "", "$HOME", "it's", "--help", "a\nb", "é"]
    result = pod.job("printf", "[%s]", *words)
    assert (result.stdout, result.stderr) == ("".join(f"[{word}]" for word in words), "")


def test_commands_that_cannot_run_are_explained(pod):
    (pod.home / "train.py").write_text("print()")
    for command, code, words in (
        ("pyhton", 127, "'pyhton' was not found"),
        ("./missing", 127, "'./missing' was not found"),
        ("./train.py", 126, "put its interpreter first"),
    ):
        result = pod.job(command)
        assert result.returncode == code
        assert words in result.stdout
        assert words in pod.report()["message"]


def test_it_makes_the_output_folder_and_enters_the_working_directory(pod):
    output, workdir = pod.folder / "outputs" / "jobs" / "j1", pod.folder / "my project"
    variables = {"DEVPOD_OUTPUT_DIR": str(output), "DEVPOD_WORKDIR": str(workdir)}
    assert pod.job("pwd", env=variables).returncode == 78
    assert f"{workdir} cannot be entered" in pod.termination_log.read_text()
    workdir.mkdir()
    assert pod.job("pwd", env=variables).stdout == f"{workdir}\n"
    assert output.is_dir()


def test_the_command_gets_ordinary_signal_handling(pod):
    status = dict(
        line.split(":\t") for line in pod.job("grep", "^Sig", "/proc/self/status").stdout.splitlines()
    )
    assert int(status["SigBlk"], 16) == 0
    assert not int(status["SigIgn"], 16) & 1 << (signal.SIGPIPE - 1)


def test_a_cancel_waits_for_a_checkpoint_under_a_shell_that_died_at_once(pod):
    (pod.home / "train.sh").write_text(
        "trap 'sleep 0.5; touch checkpoint; exit' TERM; sleep 600 & touch training; wait"
    )
    job = pod.start_job("sh", "-c", "sh train.sh; echo done")
    wait_until((pod.home / "training").exists)
    job.terminate()
    assert job.wait(20) == 143
    assert (pod.home / "checkpoint").exists()


def test_other_signals_are_passed_on(pod):
    job = pod.start_job("sh", "-c", "trap 'exit 5' USR1; sleep 600 & touch training; wait")
    wait_until((pod.home / "training").exists)
    job.send_signal(signal.SIGUSR1)
    assert job.wait(20) == 5


COUNTER = """
import os, pathlib, signal, subprocess, sys, time
name, *child = sys.argv[1:]
worker = subprocess.Popen(child) if child else None
def note(*_):
    print(name, "is saving", flush=True)
    with open(f"{name}.signals", "a") as file:
        file.write("TERM\\n")
    worker and worker.terminate()
signal.signal(signal.SIGTERM, note)
pathlib.Path(f"{name}.started").touch()
while not os.path.exists(f"{name}.signals"):
    time.sleep(0.02)
time.sleep(0.4)
worker and worker.wait()
print(name, "has saved", flush=True)
"""


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("exec python3 count.py a", "a"),
        ("python3 count.py a | tee copy; echo next step", "a"),
        ("trap 'echo trapped' TERM; python3 count.py a", "a"),
        ("setsid python3 count.py a & (python3 count.py b &); wait", "ab"),
        ("python3 count.py a python3 count.py b; echo next step", "ab"),
        ('python3 -c \'import subprocess; subprocess.run(["python3", "count.py", "a"])\'', "a"),
    ],
    ids=["direct", "pipeline", "trap", "detached", "launcher that forwards", "launcher that does not"],
)
def test_sigterm_reaches_each_training_process_once_and_is_waited_for(pod, script, names):
    (pod.home / "count.py").write_text(COUNTER)
    job = pod.start_job("bash", "-c", script, **PIPES)
    wait_until(lambda: all((pod.home / f"{name}.started").exists() for name in names))
    job.terminate()
    output = finish(job).stdout
    for name in names:
        assert (pod.home / f"{name}.signals").read_text() == "TERM\n"
        assert "has saved" in output
    assert "next step" not in output
    assert pod.report()["signalled"]


@pytest.mark.parametrize(
    ("text", "results"),
    [
        ('{"loss": 0.5, "best": "é", "done": true}', {"loss": 0.5, "best": "é", "done": True}),
        ('{"loss": NaN, "curve": [1], "acc": 1}', {"loss": "NaN", "acc": 1}),
        ("[" * 1500, None),
    ],
    ids=["flat", "mixed", "deep"],
)
def test_the_report_has_the_time_and_only_results_that_fit_a_table(pod, text, results):
    (pod.home / "results.json").write_text(text)
    before = time.time()
    job = pod.job("true", env={"DEVPOD_OUTPUT_DIR": str(pod.home)})
    report = pod.report()
    assert before < report.pop("at") < time.time()
    assert report == {"signalled": False, "reason": None, "message": None, "edited": None, "results": results}
    assert ("results.json is left out" in job.stdout) == (results is None)


def test_the_report_fits_a_termination_message_whatever_the_command(pod):
    assert pod.job('"\\é' * 9000).returncode == 127
    assert pod.termination_log.stat().st_size < 2000
    assert pod.report()["message"].startswith("The command")


def test_only_workers_get_the_workers_arguments(pod):
    for rank, output in (("0", "serve\n"), ("1", "serve --headless\n")):
        variables = {"NODE_RANK": rank, "DEVPOD_WORKER_ARGS": '["--headless"]'}
        assert pod.job("echo", "serve", env=variables).stdout == output


def test_a_snapshot_is_checked_unpacked_and_entered(pod):
    data = gzip.compress(tar_of(("run.sh", b"#!/bin/sh\necho $PWD $DEVPOD_WORKDIR", 0o755)))
    digest = hashlib.sha256(data).hexdigest()
    variables = {"DEVPOD_SNAPSHOTS": str(pod.home), "DEVPOD_SNAPSHOT": digest}
    archive = pod.home / f"{digest}.tar.gz"

    assert pod.job("./run.sh", env=variables).returncode == 78
    assert "is gone" in pod.report()["message"]
    archive.write_bytes(data[:-1])
    assert pod.job("./run.sh", env=variables).returncode == 78
    assert "is damaged" in pod.report()["message"]
    archive.write_bytes(data)
    assert pod.job("./run.sh", env=variables).stdout.split() == [f"{pod.folder}/tmp/job/workdir"] * 2
