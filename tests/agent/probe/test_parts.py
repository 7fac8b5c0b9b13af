"""The probe's readers and rules, one at a time."""

import json
import os
import signal

import pytest

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.probe import gpu_reader, gpu_sources
from devpod_spawner.agent.probe.cgroup import container_cpu_seconds
from devpod_spawner.agent.probe.gpu_sources import MIB, Gpu, Unreadable, amd_smi, nvidia_smi
from devpod_spawner.agent.probe.gpu_watch import GpuWatch
from devpod_spawner.agent.probe.traffic import NetworkTraffic
from devpod_spawner.agent.sidecar.ssh_activity import judge_traffic
from tests.support import wait_until
from tests.support.gpu_load import DRIVER

V1 = "5:cpu,cpuacct:/pods/a\n4:memory:/pods/a\n0::/\n"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu_sources, "NVML_LIBRARIES", ())
    monkeypatch.setattr(gpu_sources, "TOOL_FOLDERS", ("",))

    def install(name, output, code=0):
        replace_file(tmp_path / name, f"#!/bin/sh\nprintf %s '{output}'\nexit {code}\n", 0o755)

    return install


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"cpu.stat": "usage_usec 2500000\nuser_usec 1\n"}),
        ("0::/pods/a\n", {"cpu.stat": "usage_usec 9\n", "pods/a/cpu.stat": "usage_usec 2500000\n"}),
        (V1, {"cpu,cpuacct/cpuacct.usage": "2500000000\n"}),
        (V1, {"cpuacct/cpuacct.usage": "9\n", "cpuacct/pods/a/cpuacct.usage": "2500000000\n"}),
    ],
)
def test_the_containers_own_cgroup_is_read_and_not_the_nodes(tmp_path, membership, files):
    for name, text in files.items():
        replace_file(tmp_path / name, text)
    assert container_cpu_seconds(tmp_path, membership) == 2.5


def test_nvidia_smi_gives_no_figure_where_it_prints_none(tool):
    tool("nvidia-smi", "97, 100\n[N/A], [Insufficient Permissions]\nUnable to find GPU 2\nnan, 1\n")
    assert nvidia_smi() == [Gpu(97, 100 * MIB), Gpu(None, None), Gpu(None, None), Gpu(None, MIB)]


@pytest.mark.parametrize("figure", [lambda n: {"value": n, "unit": "x"}, int, "{} x".format])
@pytest.mark.parametrize("wrap", [list, lambda cards: {"gpu_data": cards}])
def test_amd_smi_is_read_in_each_of_its_layouts(tool, figure, wrap):
    busy = {"gpu": 0, "usage": {"gfx_activity": figure(87)}, "mem_usage": {"used_vram": figure(512)}}
    tool("amd-smi", json.dumps(wrap([busy, {"gpu": 1, "usage": "N/A"}])))
    assert amd_smi() == [Gpu(87, 512 * MIB), Gpu(None, None)]


# As ROCm 7.0 and 7.1 print them: ROCm/amdsmi, issues 125 and 184.
AMD_SMI_WARNINGS = (
    "WARNING: User is missing the following required groups: render, video. Please add user to these groups.",
    "Permission needed to access required GPU device node(s):\n"
    "  - /dev/dri/card0: Permission denied; owner=root(0):video(39);\n\nYou can try:\n"
    "  • Add your user to the group that owns these devices:\n      sudo usermod -aG <group> $USER\n",
)


@pytest.mark.parametrize("warning", AMD_SMI_WARNINGS)
def test_amd_smis_warnings_are_passed_over(tool, warning):
    answer = json.dumps({"gpu_data": [{"usage": {"gfx_activity": 87}}]}, indent=4)
    tool("amd-smi", f"{warning}\n{answer}\n{warning}")
    assert amd_smi() == [Gpu(87, None)]


@pytest.mark.parametrize(("output", "code"), [("no driver", 0), ("7", 0), ("[]", 1)])
def test_nonsense_from_amd_smi_is_no_reading(tool, output, code):
    tool("amd-smi", output, code)
    with pytest.raises(Unreadable):
        amd_smi()


def test_a_broken_tool_gives_way_to_the_next(tool):
    tool("nvidia-smi", "no driver", 9)
    assert gpu_reader.Reader().answer()["problem"] == "nvidia-smi failed: no driver"
    tool("amd-smi", '[{"usage": {"gfx_activity": 40}}]')
    answer = gpu_reader.Reader().answer()
    assert (answer["problem"], answer["peak"]) == (None, 40)


def test_a_burst_or_a_failure_between_two_questions_is_in_the_answer(tool, monkeypatch):
    monkeypatch.setattr(gpu_reader, "LONGEST_PAUSE_SECONDS", 0)
    reader = gpu_reader.Reader()
    for output, code in (("80, 0\n0, 0", 0), ("lost", 15), ("0, 0\n0, 0", 0)):
        tool("nvidia-smi", output, code)
        reader.read()
    first, second = reader.answer(), reader.answer()
    assert (first["peak"], first["problem"]) == (80, "nvidia-smi failed: lost")
    assert (second["peak"], second["problem"]) == (0, None)


def test_a_gpu_is_lost_only_if_the_driver_says_so_or_lists_fewer_than_it_did(tool, monkeypatch):
    monkeypatch.setattr(gpu_reader, "LONGEST_PAUSE_SECONDS", 0)
    reader = gpu_reader.Reader()
    for output, code, lost in [
        ("", 0, None),
        ("0, 0\n0, 0", 0, None),
        ("Failed to initialize NVML: Unknown Error", 255, None),
        ("GPU is lost", 15, "nvidia-smi failed: GPU is lost"),
        ("0, 0", 0, "the driver lists 1 of the 2 GPUs that it had"),
        ("0, 0\n0, 0", 0, None),
    ]:
        tool("nvidia-smi", output, code)
        assert reader.answer()["lost"] == lost, output


def test_a_costly_tool_is_not_run_again_until_it_has_been_paid_for(tool, monkeypatch):
    monkeypatch.setattr(gpu_reader, "SHARE_OF_A_CORE", 1e-9)
    reader = gpu_reader.Reader()
    tool("nvidia-smi", "80, 0")
    reader.answer()
    tool("nvidia-smi", "0, 0")
    assert reader.answer()["peak"] == 80


def test_a_reader_that_is_stuck_or_killed_is_replaced(pod, monkeypatch):
    monkeypatch.setattr(paths, "ROOT", pod.root)
    load = pod.folder / "load"
    environment = {"PATH": f"{DRIVER}:/usr/bin:/bin", "SIMULATED_GPUS": "gpu0", "SIMULATED_LOAD": str(load)}
    watch = GpuWatch(environment, timeout=0.3)
    load.write_text("hang 0\n")
    assert watch.read().problem == "the GPU driver does not answer"
    for use in (30, 40):
        old = watch._pid
        wait_until(lambda: "has ended" in (watch.read().problem or ""))
        assert os.waitpid(old, 0)[1] == signal.SIGKILL
        load.write_text(f"{use} 0\n")
        wait_until(lambda use=use: watch.read().peak == use)
        os.kill(watch._pid, signal.SIGKILL)
    os.waitpid(watch._pid, 0)


@pytest.mark.parametrize(
    ("sessions", "received", "sent", "expected"),
    [
        pytest.param([], 150, 150, None, id="keepalives"),
        pytest.param(["terminal"], 300, 200_000, None, id="a screen that redraws"),
        pytest.param(["terminal"], 8_000, 100_000, None, id="a page that polls through a port"),
        pytest.param(["command"], 300, 10_000, None, id="an editor left open"),
        pytest.param(["sftp"], 150, 150, None, id="a mount left open"),
        pytest.param(["command"], 1_500, 500, "ssh", id="typing or saving in an editor"),
        pytest.param(["command"], 100, 40_000, "transfer", id="a slow rsync"),
        pytest.param(["sftp"], 100, 2_000, "transfer", id="a slow sftp"),
        pytest.param([], 2**20, 100, "transfer", id="an upload through a port"),
    ],
)
def test_ssh_traffic_is_a_person_only_above_what_programs_send_unasked(sessions, received, sent, expected):
    assert judge_traffic(sessions, received, sent) == expected


@pytest.mark.parametrize(
    ("device", "received", "sent", "expected"),
    [
        pytest.param("eth0", [100_000] * 4, [0] * 4, [False, False, False, True], id="a download"),
        pytest.param("eth0", [0] * 4, [300_000] * 4, [False, False, False, True], id="an upload"),
        pytest.param("eth0", [5_000] * 4, [100_000] * 4, [False] * 4, id="a screen that redraws"),
        pytest.param("eth0", [0, 10**8, 10**8, 0], [0] * 4, [False] * 4, id="a burst"),
        pytest.param("lo", [10**9] * 4, [10**9] * 4, [False] * 4, id="within the pod"),
    ],
)
def test_only_steady_traffic_with_the_outside_is_a_transfer(device, received, sent, expected):
    traffic, seen = NetworkTraffic(), []
    for second in range(1, 5):
        row = f"  {device}:{sum(received[:second])} 1 0 0 0 0 0 0 {sum(sent[:second])} 1 0 0 0 0 0 0"
        seen.append(traffic.is_transfer(f"Inter-| Receive | Transmit\n face |bytes|bytes\n{row}\n", second))
    assert seen == expected


@pytest.mark.parametrize("bad", ["soon", "-1", "nan", "inf"])
def test_a_bad_setting_falls_back_and_does_not_stop_the_pod(bad):
    rules = Rules.of({"DEVPOD_LEASE_LEEWAY": bad, "DEVPOD_LEASE_WARNINGS": bad})
    assert (rules.leeway, rules.warnings) == (120, (1800, 300))


def test_warnings_can_be_turned_off():
    assert Rules.of({"DEVPOD_LEASE_WARNINGS": ""}).warnings == ()
