"""GPU kernels in a user's own environment."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from devpod_spawner.agent.jupyter.user_kernels import user_kernels
from tests.agent.gpu_kernels.site import NAME
from tests.support import wait_until

PLAIN = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]


def test_only_plain_kernels_that_can_run_here_are_taken(tmp_path):
    specs = {
        "Good": json.dumps({"argv": PLAIN}),
        "gone": json.dumps({"argv": ["/gone/bin/python", *PLAIN[1:]]}),
        "wrapped": json.dumps({"argv": ["/usr/bin/env", *PLAIN]}),
        "cut": '{"argv": [',
        "list": "[]",
    }
    assert user_kernels({"HOME": str(tmp_path)}) == []
    for name, text in specs.items():
        (folder := tmp_path / ".local/share/jupyter/kernels" / name).mkdir(parents=True)
        (folder / "kernel.json").write_text(text)
    assert [(each.name, each.command) for each in user_kernels({"HOME": str(tmp_path)})] == [
        ("good", PLAIN[:3])
    ]


@pytest.mark.slow
def test_a_kernel_that_the_user_installs_is_offered_with_a_gpu(site):
    site.launch(release_after=0.2)
    venv.create(project := site.pod.home / "project", symlinks=True)
    (next(project.glob("lib/*/site-packages")) / "ipykernel.pth").write_text(sysconfig.get_path("purelib"))
    install = ["-m", "ipykernel", "install", "--user", "--name", "project", "--env", "MINE", "${HOME}/mine"]
    subprocess.run([project / "bin/python", *install], env={"HOME": str(site.pod.home)}, check=True)
    wait_until((spec := site.spec(name := f"{NAME}-in-project")).exists)
    assert json.loads(spec.read_bytes())["display_name"] == "project · 1 × H100"

    notebook = site.start_kernel(name)
    assert notebook.run("import os, sys; x = 41; print('debugpy' in sys.modules)").printed == "False"
    site.wait_for("released", "saved")
    cell = notebook.run("print(x + 1, sys.prefix, os.environ['MINE'])")
    assert cell.printed == f"42 {project} {site.pod.home}/mine"

    site.wait_for("released", "saved")
    shutil.rmtree(project)
    wait_until(lambda: not spec.exists())
    assert "did not start" in notebook.run("x").reply["evalue"]
