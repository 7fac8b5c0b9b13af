"""Sessions and training runs outlast what goes wrong around them."""

import contextlib
import os
import signal

import pytest

from sandbox.process import read_from
from tests.agent.remote import Jupyter, Terminal, echoes, open_ssh
from tests.support import wait_until

TRAINING = """
import os, pathlib, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("training", flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(1)
pathlib.Path("checkpoint-" + os.environ["DEVPOD_POD"]).touch()
"""
SIGNAL_JUPYTER = "pkill -{} -f '[j]upyterhub-singleuser'"


def start_pod(user, name="default"):
    pod = user.up(name=name)
    user.ssh("cat >train.py", input=TRAINING, host=pod["ssh_host"])
    return pod


def start_training(user, pod):
    """Returns its process id, once it would answer SIGTERM."""
    script = "nohup python3 train.py >/tmp/said 2>&1 & until [ -s /tmp/said ]; do sleep 0.05; done; echo $!"
    return user.ssh(script, host=pod["ssh_host"]).stdout


def restarts(sandbox, pod):
    status = sandbox.kubectl.get("pod", pod["kubernetes_name"])["status"]
    return {container["name"]: container["restartCount"] for container in status["containerStatuses"]}


def first_process(sandbox, user, pod, container):
    """A container's first process can be killed only from outside."""
    inside = ("exec", pod["kubernetes_name"], "-c", container, "--")
    namespace = sandbox.kubectl(*inside, "readlink", "/proc/self/ns/pid").strip()
    for pid in user.run("pgrep", "-f", "^devpod-launcher|agent sidecar$").stdout.split():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/ns/pid") == namespace:
                return int(pid)
    raise AssertionError(f"The first process of {container} is not among this machine's processes.")


def jupyter_pid(user, host):
    return user.ssh("pgrep -P 1 -f '[j]upyterhub-singleuser'", host=host, check=False).stdout


@pytest.mark.slow
def test_sessions_and_training_survive_a_hub_restart_with_jupyter_broken_or_frozen(sandbox, user):
    pods = [start_pod(user), start_pod(user, "second")]
    broken, frozen = (Jupyter(sandbox, user, pod) for pod in pods)
    with contextlib.ExitStack() as stack:
        sessions, runs = [], {}
        for pod in pods:
            sessions.append(stack.enter_context(open_ssh(user, "cat", host=pod["ssh_host"])))
            runs[pod["ssh_host"]] = start_training(user, pod)
        user.ssh(SIGNAL_JUPYTER.format("STOP"), host="devpod-second")
        site = user.ssh("python3 -m site --user-site").stdout.strip()
        user.ssh(f"mkdir -p {site}; echo 'raise SystemExit(\"a bad install\")' >{site}/jupyterhub.py")
        user.ssh(SIGNAL_JUPYTER.format("KILL"))
        wait_until(lambda: broken.status() == 424, what="the page that stands in for Jupyter")

        log_size = sandbox.hub_log.stat().st_size
        sandbox.restart_hub()

        assert all(map(echoes, sessions))
        wait_until(
            lambda: "Initialized " in read_from(sandbox.hub_log, log_size), what="the hub's own checks"
        )
        assert [pod["state"] for pod in user.api.get("pods").json()] == ["running", "running"]
        for host, pid in runs.items():
            assert "train.py" in user.ssh(f"ps -o args= -p {pid}", host=host).stdout
    assert "a bad install" in user.ssh("cat /opt/devpod/run/jupyter.log").stdout
    user.ssh(f"rm {site}/jupyterhub.py; " + SIGNAL_JUPYTER.format("CONT"), host="devpod-second")
    wait_until(lambda: (broken.status(), frozen.status()) == (200, 200), timeout=90, what="both Jupyters")
    assert [set(restarts(sandbox, pod).values()) for pod in pods] == [{0}, {0}]


@pytest.mark.slow
def test_training_outlasts_jupyter_and_the_sidecar_and_ssh_comes_back_after_either_container(sandbox, user):
    pod = start_pod(user)
    start_training(user, pod)
    before = jupyter_pid(user, "devpod")
    user.ssh(SIGNAL_JUPYTER.format("TERM"))
    wait_until(lambda: jupyter_pid(user, "devpod") not in ("", before), what="a new Jupyter")
    assert user.ssh("pgrep -cf '[t]rain.py'").stdout == "1\n"

    os.kill(first_process(sandbox, user, pod, "sshd"), signal.SIGKILL)
    wait_until(lambda: restarts(sandbox, pod)["sshd"] == 1)
    assert user.ssh("pgrep -cf '[t]rain.py'").stdout == "1\n"

    os.kill(first_process(sandbox, user, pod, "notebook"), signal.SIGKILL)
    wait_until(lambda: restarts(sandbox, pod)["notebook"] == 1)
    assert user.ssh("pgrep -cf '[t]rain.py'", check=False).stdout == "0\n"


def test_a_stop_lets_a_run_in_a_terminal_save_its_checkpoint(user):
    start_pod(user)
    with Terminal(user) as terminal:
        terminal.type("python3 train.py\r")
        terminal.expect("training")
        user.down("default")
    assert user.ctl("run", "--no-snapshot", "--", "ls", "checkpoint-default").stdout == "checkpoint-default\n"


@pytest.mark.slow
def test_shutting_jupyter_down_from_its_menu_stops_the_pod(sandbox, user):
    pod = start_pod(user, "second")
    start_training(user, pod)
    Jupyter(sandbox, user, pod).request("POST", "api/shutdown").raise_for_status()
    wait_until(lambda: user.api.get("pods/second").json()["state"] == "stopped", timeout=90)
    assert user.ctl("run", "--no-snapshot", "--", "ls", "checkpoint-second").stdout == "checkpoint-second\n"
