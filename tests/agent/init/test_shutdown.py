"""Who gets SIGTERM at a stop, and when, in a dev pod and in a job."""

import pytest

from tests.agent.local_pod import PIPES, finish
from tests.support import wait_until

TRAINER = """
import multiprocessing, os, pathlib, signal, sys, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(os.getpid()))

def load(alive):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    alive.set()
    time.sleep(600)

def train(name):
    forks = multiprocessing.get_context("fork")
    loader = forks.Process(target=load, args=(alive := forks.Event(),), daemon=True)
    loader.start()
    alive.wait()
    pathlib.Path(f"{name}.started").touch()
    while not signals:
        time.sleep(0.02)
    if name == "a":
        time.sleep(0.4)
    print(name, "is saving", flush=True)
    pathlib.Path(f"{name}.saved").write_text(f"signals={len(signals)} loader={loader.is_alive()}")
    sys.exit(143)

if __name__ == "__main__":
    train(sys.argv[1])
"""
# As the real one, it signals each rank's whole group, at SIGTERM or when one rank fails, and soon kills them.
TORCHRUN = """
import os, signal, subprocess, sys, time
ranks = [subprocess.Popen([*sys.argv[1:], name], start_new_session=True) for name in "ab"]
def end(*_):
    for rank in ranks:
        rank.poll() is None and os.killpg(rank.pid, signal.SIGKILL)
    sys.exit(1)
signal.signal(signal.SIGTERM, end)
while not any(rank.poll() for rank in ranks):
    time.sleep(0.01)
end()
"""
SPAWN = """
import multiprocessing, signal, sys, train
if __name__ == "__main__":
    ranks = [multiprocessing.get_context("spawn").Process(target=train.train, args=(name,)) for name in "ab"]
    forward = lambda *_: [rank.terminate() for rank in ranks]
    handlers = {"dies": signal.SIG_DFL, "forwards": forward, "keeps-it": lambda *_: None}
    signal.signal(signal.SIGTERM, handlers[sys.argv[1]])
    for rank in ranks:
        rank.start()
    ranks[1].join()
    ranks[0].kill()
"""
TERMINAL = """
import os, pty, sys, time
pid, keyboard = pty.fork()
pid or os.execvp("bash", ["bash", "--norc", *sys.argv[2:]])
os.write(keyboard, sys.argv[1].encode() + b"\\n")
time.sleep(600)
"""
# Importing mpi4py outside mpirun leaves the trainer with Open MPI's daemon for a child.
SINGLETON = """
import subprocess, train
subprocess.Popen(["orted", "600"], executable="sleep")
train.train("a")
"""
NEXT = "; touch next-step"


@pytest.fixture
def pod(pod):
    files = {"train.py": TRAINER, "torchrun": TORCHRUN, "spawn.py": SPAWN, "terminal.py": TERMINAL}
    files["run.sh"] = (
        f'python3 train.py "$1" | python3 -c "import os; os.write(1, open(0, \'rb\').read())"{NEXT}'
    )
    files["singleton.py"] = SINGLETON
    for name, text in files.items():
        (pod.home / name).write_text(text)
    # Long, so that neither a pipeline's reader nor a trainer that passes the signal on races it.
    pod.hasten("init/processes/shutdown.py", FOLLOW_SECONDS=20)
    return pod


def stop(pod, init, names):
    wait_until(lambda: all((pod.home / f"{name}.started").exists() for name in names))
    init.terminate()
    output = finish(init).stdout
    saved = {file.stem: file.read_text() for file in pod.home.glob("*.saved")}
    assert saved == dict.fromkeys(names, "signals=1 loader=True")
    assert not (pod.home / "next-step").exists()
    return output


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("python3 torchrun bash run.sh", "ab"),
        ("python3 spawn.py keeps-it", "ab"),
        ("python3 singleton.py", "a"),
        slow("python3 spawn.py dies", "ab"),
        slow("python3 spawn.py forwards", "ab"),
        slow("timeout 1h python3 train.py a", "a"),
    ],
)
def test_a_jobs_trainers_are_signalled_once_and_keep_their_helpers(pod, script, names):
    if script.endswith("keeps-it"):  # its ranks are told only once this wait is over
        pod.hasten("init/processes/shutdown.py", FOLLOW_SECONDS=0.5)
    assert "a is saving" in stop(pod, pod.start_job("bash", "-c", script + NEXT, **PIPES), names)


@pytest.mark.parametrize(
    ("typed", "arguments", "names"),
    [
        (f"python3 torchrun python3 train.py{NEXT}", [], "ab"),
        slow("nohup python3 train.py a & (setsid python3 train.py b &)", [], "ab"),
        slow("", ["run.sh", "a"], "a"),  # as tmux runs a pane's command, whose end hangs up on the rest
    ],
)
def test_a_pods_trainers_are_signalled_once_and_keep_their_helpers(pod, typed, arguments, names):
    stop(pod, pod.launch("python3", "terminal.py", typed, *arguments, **PIPES), names)


def test_where_tracing_is_forbidden_a_script_still_waits_and_takes_no_next_step(pod):
    pod.hasten("init/processes/held_exits.py", PTRACE_SEIZE=-1)
    stop(pod, pod.start_job("bash", "run.sh", "a", **PIPES), "a")


@pytest.mark.parametrize("may_trace", [True, slow(False)])
@pytest.mark.parametrize(
    "script",
    [
        "trap 'kill -USR1 $!; wait $!; exit' TERM; python3 usr1.py a & wait",
        "trap 'kill $!; wait $!; exit' TERM; python3 train.py a & wait",
        slow("exec > >(tee log); trap 'kill -USR1 $!; wait $!; exit' TERM; python3 usr1.py a & wait"),
        slow("exec > >(tee log); trap 'kill $!; wait $!; exit' TERM; python3 train.py a & wait"),
        slow("trap 'save; exit' TERM; (touch a.started; exec sleep 600) & wait"),
        slow("trap 'save; exit' TERM; sh -c 'touch a.started; exec sleep 600'"),
        slow("trap 'rm -f a.started' EXIT; python3 train.py a & wait"),
    ],
)
def test_a_script_with_a_trap_saves_once(pod, script, may_trace):
    (pod.home / "usr1.py").write_text(TRAINER.replace("SIGTERM, lambda", "SIGUSR1, lambda"))
    if not may_trace:
        pod.hasten("init/processes/held_exits.py", PTRACE_SEIZE=-1)
    save = "save() { sleep 0.2 && printf 'signals=1 loader=True' >>a.saved; }; "
    stop(pod, pod.start_job("bash", "-c", save + script + NEXT, **PIPES), "a")
