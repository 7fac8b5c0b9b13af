"""What a job and a session get of the node's driver, the image's startup file and the runtime's limits."""

import json
import resource
import subprocess
import sys

import pytest

from devpod_spawner.agent.common import gpu_driver
from devpod_spawner.agent.init.hidden_files import hidden_by_disks
from devpod_spawner.agent.init.warnings import start_warnings
from tests.agent.local_pod import CUDA_NAME, PIPES, finish
from tests.agent.watched_pod import build_nvml

CUDA = """
int cuInit(unsigned flags) { return CODE; }
int cuGetErrorName(int code, char **name) { return *name = "CUDA_ERROR_SYSTEM_NOT_READY", 0; }
"""
LOAD_CUDA = f"python3 -c 'import ctypes; print(ctypes.CDLL(\"{CUDA_NAME}\").cuInit(0))'"


def mount_driver(pod, cuda_code=0):
    """As GKE's device plugin does: the files, with no variable and no entry in the loader's cache."""
    libraries = pod.folder / "nvidia" / "lib64"
    libraries.mkdir(parents=True)
    libraries.with_name("bin").mkdir()
    if cuda_code is not None:
        build = ["gcc", "-shared", "-fPIC", "-nostdlib", f"-DCODE={cuda_code}", "-xc", "-"]
        subprocess.run([*build, "-o", libraries / CUDA_NAME], input=CUDA, text=True, check=True)
    return libraries


def in_a_job_and_a_session(pod, script, **options):
    job = pod.job("sh", "-c", script, **options)
    assert pod.launch("true", **options).wait(30) == 0
    return job.stdout, pod.shell("-c", script).stdout


def test_the_drivers_folders_come_after_the_images_own(pod):
    libraries = mount_driver(pod)
    script = f'{LOAD_CUDA}; echo "$LD_LIBRARY_PATH $LIBRARY_PATH ${{PATH##*:}}"'
    expected = f"0\n/compat:{libraries} {libraries} {libraries.with_name('bin')}\n"
    assert in_a_job_and_a_session(pod, script, env={"LD_LIBRARY_PATH": "/compat"}) == (expected, expected)


def test_a_jobs_own_library_path_keeps_the_driver(pod):
    libraries = mount_driver(pod, None)
    job = pod.job("sh", "-c", "echo $LD_LIBRARY_PATH", env={"DEVPOD_SET_LD_LIBRARY_PATH": "/mine"})
    assert job.stdout == f"/mine:{libraries}\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [(0, "None"), (802, "CUDA_ERROR_SYSTEM_NOT_READY (802)"), (None, "cannot open shared object file")],
)
def test_the_doctor_starts_cuda_as_a_users_program_would(pod, code, expected):
    build_nvml(mount_driver(pod, code))
    command = (sys.executable, pod.root / "agent", "doctor", "gpus")
    report = json.loads(finish(pod.start(*command, env={"SIMULATED_LOAD": "/none"}, **PIPES)).stdout)
    assert report["listed"] == 2
    assert expected in str(report["cuda_problem"])


def test_the_images_bash_env_reaches_programs_that_no_bash_starts(pod):
    # NVIDIA's makes its check, and exports the result, only the first time.
    script = pod.folder / "bash.bashrc"
    script.write_text(
        f"[ -e {pod.folder}/checked ] || export LD_LIBRARY_PATH=/compat/lib.real\n"
        f"touch {pod.folder}/checked; echo noise; set -eu; cd /; shift; exit 1\n"
    )
    job = pod.job("printenv", "LD_LIBRARY_PATH", "BASH_ENV", "PWD", env={"BASH_ENV": str(script)})
    assert job.stdout == f"/compat/lib.real\n{script}\n{pod.home}\n"
    (pod.folder / "checked").unlink()
    assert pod.launch("true", env={"BASH_ENV": str(script), "SHELL": "/bin/sh"}).wait(30) == 0
    assert pod.shell("-c", "echo $LD_LIBRARY_PATH").stdout == "/compat/lib.real\n"


def test_containerds_limit_of_open_files_is_raised(pod):
    def as_containerd_2():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 4000))

    assert pod.job("sh", "-c", "ulimit -n", preexec_fn=as_containerd_2).stdout == "4000\n"
    assert pod.launch("sh", "-c", "ulimit -n >limit", preexec_fn=as_containerd_2).wait(30) == 0
    assert (pod.home / "limit").read_text() == "4000\n"


def test_a_device_that_the_user_cannot_open_is_named_with_its_group(tmp_path, monkeypatch):
    (device := tmp_path / "kfd").touch()
    monkeypatch.setattr(gpu_driver, "DEVICE_FILES", (str(device),))
    environment = {"HOME": str(tmp_path), "DEVPOD_GPUS": "1"}
    assert start_warnings(environment) == []
    # The tests may run as root, to whom nothing is closed.
    monkeypatch.setattr("os.access", lambda path, mode: path != str(device))
    monkeypatch.setattr("os.path.exists", lambda path: False)
    (said,) = start_warnings(environment)
    assert f"{device} belongs to group {device.stat().st_gid}" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("__editable___axolotl_0_13_finder.py", "MAPPING = {'axolotl': 'HOME/axolotl/src/axolotl'}"),
        ("__editable__.axolotl-0.13.pth", "HOME/axolotl/src\n"),
    ],
)
def test_a_checkout_that_the_workspace_hides_is_named_until_it_is_there(tmp_path, monkeypatch, name, text):
    home, site = tmp_path / "workspace", tmp_path / "lib/python3.12/site-packages"
    site.mkdir(parents=True)
    (site / name).write_text(text.replace("HOME", str(home)))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python3"))
    environment = {"HOME": str(home), "PATH": f"{home}/.local/bin:{home}/bin:/other{home}/x"}
    assert f"installed from {home}/axolotl, which is not there" in hidden_by_disks(environment)
    (home / "axolotl").mkdir(parents=True)
    assert hidden_by_disks(environment) is None


def test_the_other_disks_hide_files_too(tmp_path):
    disks = json.dumps([{"name": "data", "path": str(tmp_path), "read_only": False}])
    environment = {"HOME": "/workspace", "DEVPOD_DISKS": disks, "VIRTUAL_ENV": f"{tmp_path}/venv"}
    assert "DevPod.volumes.data.mount_path" in hidden_by_disks(environment)


def test_a_job_is_told_that_the_workspace_hides_the_images_folder(pod):
    pod.job("true", env={"DEVPOD_WORKDIR": f"{pod.home}/Primus"})
    assert "Your workspace disk hides whatever the image keeps in" in pod.report()["message"]
    job = pod.job("true", env={"PYTHONPATH": f"{pod.home}/Megatron-LM"})
    assert f"PYTHONPATH names {pod.home}/Megatron-LM" in job.stdout
