import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import httpx
import pytest

from tests.agent.local_pod import PIPES, finish, is_running
from tests.support import wait_until

SERVER = ("sh", "-c", "echo $$ >>starts; exec sleep 600")


def lines(file):
    return file.read_text().split() if file.exists() else []


def starts(pod, count):
    wait_until(lambda: len(lines(pod.home / "starts")) >= count, what=f"start number {count}")
    return [int(pid) for pid in lines(pod.home / "starts")]


def answer(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False)


def test_a_missing_command_is_explained(pod):
    assert pod.launch("jupyterhub-nowhere").wait(30) == 78
    assert "no jupyterhub-nowhere" in pod.termination_log.read_text()


def test_an_image_without_a_recent_python_is_explained(pod):
    agent = pod.root / "libexec" / "agent"
    agent.write_text(agent.read_text().replace("(3, 10)", "(99, 0)"))
    assert pod.launch("true").wait(30) == 78
    assert "no Python 3.10 or later" in pod.termination_log.read_text()


def test_a_python_that_only_conda_activate_would_find_is_used(pod):
    python = pod.folder / "optional" / "conda" / "envs" / "research" / "bin" / "python3"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\n[ "$3" = -c ] || exit 7\n')
    python.chmod(0o755)
    agent = pod.root / "libexec" / "agent"
    script = agent.read_text().replace("(3, 10)", "(99, 0)")
    agent.write_text(script.replace(" /opt/*/envs/", f" {pod.folder}/optional/*/envs/"))
    assert pod.launch("true").wait(30) == 7


@pytest.mark.parametrize("program", ["launch", "start_job"])
def test_a_disk_that_cannot_be_written_is_named_with_the_uid(pod, program):
    def run(read_only):
        disks = json.dumps([{"name": "data", "path": str(pod.folder / "gone"), "read_only": read_only}])
        return getattr(pod, program)("true", env={"DEVPOD_DISKS": disks}).wait(30)

    assert run(read_only=True) == 0
    assert run(read_only=False) == 78
    assert f"{pod.folder}/gone is not writable by uid {os.getuid()}" in pod.termination_log.read_text()


def test_a_server_that_dies_is_started_again(pod):
    init = pod.launch(*SERVER)
    os.kill(starts(pod, 1)[0], signal.SIGKILL)
    assert is_running(starts(pod, 2)[1])
    assert init.poll() is None


def test_a_server_that_keeps_failing_is_stood_in_for_until_it_is_repaired(pod):
    server = f"python3 -m http.server -b 127.0.0.1 {pod.jupyter_port}"
    pod.launch("sh", "-c", f"[ -e repaired ] && exec {server}; echo No module; exit 1")
    url = f"http://127.0.0.1:{pod.jupyter_port}/"
    wait_until(lambda: answer(url))

    page = answer(url + "user/ada/<script>")
    log = pod.root / "run" / "jupyter.log"
    assert (page.status_code, page.headers["content-type"]) == (424, "text/plain; charset=utf-8")
    assert "devpodctl ssh" in page.text
    assert str(log) in page.text
    assert "ada" not in page.text.replace(str(log), "")
    assert log.read_text().count("No module") == 3

    (pod.home / "repaired").touch()
    wait_until(lambda: (page := answer(url)) and page.status_code == 200)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_real_jupyter_comes_back_after_a_signal_and_stops_the_pod_from_its_menu(pod, number):
    init = pod.launch(
        *("sh", "-c", 'echo $$ >>starts; exec python3 -m jupyter_server "$@"', "jupyter"),
        *(f"--port={pod.jupyter_port}", "--ip=127.0.0.1", "--allow-root", "--IdentityProvider.token=t"),
    )
    api = f"http://127.0.0.1:{pod.jupyter_port}/api"
    wait_until(lambda: answer(api))
    assert sorted(file.name for file in pod.home.iterdir()) == [".ipython", "starts"]

    os.kill(starts(pod, 1)[0], number)
    starts(pod, 2)
    wait_until(lambda: answer(api))
    httpx.post(f"{api}/shutdown?token=t", trust_env=False).raise_for_status()
    assert init.wait(30) == 0


def test_a_stray_signal_from_inside_the_pod_does_not_stop_it(pod):
    script = "kill -TERM $PPID; kill -INT $PPID; kill -HUP $PPID; echo $$ >>starts; exit 1"
    init = pod.launch("sh", "-c", script)
    starts(pod, 3)
    assert init.poll() is None


def test_pkill_cannot_mistake_the_init_for_python_or_jupyter(pod):
    process = Path("/proc", str(pod.launch(*SERVER).pid))
    starts(pod, 1)
    assert (process / "comm").read_text() == "devpod-launcher\n"
    assert (process / "cmdline").read_text().rstrip("\0") == "devpod-launcher"


def test_orphans_are_adopted_and_reaped(pod):
    init = pod.launch("sh", "-c", "(sleep 600 & echo $! >orphan); echo $$ >starts; exec sleep 600")
    starts(pod, 1)
    [orphan] = lines(pod.home / "orphan")
    with open(f"/proc/{orphan}/status") as status:
        assert f"PPid:\t{init.pid}\n" in status.read()
    os.kill(int(orphan), signal.SIGKILL)
    wait_until(lambda: not is_running(orphan))


def test_a_stop_lets_detached_work_finish_before_its_terminal_goes(pod):
    (pod.home / "train.py").write_text(
        "import os, pathlib, signal, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "pathlib.Path('training').touch()\n"
        "signal.sigwait([signal.SIGTERM])\n"
        "time.sleep(0.5)\n"
        "pathlib.Path('checkpoint').touch()\n"
    )
    terminal = (
        "import os, pty, time\n"
        "pid, keyboard = pty.fork()\n"
        "pid or os.execlp('bash', 'bash', '--norc')\n"
        "os.write(keyboard, b'python3 train.py\\n')\n"
        "time.sleep(600)\n"
    )
    init = pod.launch(sys.executable, "-c", terminal)
    wait_until((pod.home / "training").exists)
    init.terminate()
    assert init.wait(20) == 0
    assert (pod.home / "checkpoint").exists()


def test_a_frozen_server_does_not_hold_up_a_stop(pod):
    init = pod.launch(*SERVER)
    [server] = starts(pod, 1)
    os.kill(server, signal.SIGSTOP)
    init.terminate()
    assert init.wait(20) == 0
    assert not is_running(server)


def test_it_starts_again_in_the_same_pod_and_ignores_the_users_python_settings(pod):
    (pod.home / "json.py").write_text("raise SystemExit('shadowed')")
    settings = {"PYTHONPATH": str(pod.home), "PYTHONHOME": "/nowhere"}
    for _ in range(2):
        result = finish(pod.launch("printenv", "PYTHONPATH", "PYTHONHOME", env=settings, **PIPES))
        assert result.returncode == 0
        assert f"{pod.home}:{pod.root}/python\n/nowhere\n" in result.stderr
