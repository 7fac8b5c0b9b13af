"""What a notebook defines, carried from one process to the next on the oldest Python, ours, and a new one."""

import subprocess
import sys

import pytest

from sandbox.host.conda import ensure_prefix
from sandbox.layout import REPO, own_cache
from tests.agent.variables.pods import CELLS


@pytest.mark.parametrize("version", [None, "3.10", pytest.param("3.14", marks=pytest.mark.slow)])
def test_each_is_right_or_named(tmp_path, version):
    python = sys.executable
    if version:
        name = f"python{version.replace('.', '')}"
        python = ensure_prefix(own_cache(), name, [f"python={version}"]) / "bin/python"
    for cell in ("definitions_before.txt", "definitions_after.txt"):
        command = [python, "-m", "tests.agent.variables.plain_kernel", CELLS / cell]
        subprocess.run(
            command, cwd=tmp_path, env={"PYTHONPATH": str(REPO), "DEVPOD_GPUS": "2", "PROXY": "x"}, check=True
        )
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("saves/*/*/manifest.json"))
    assert (tmp_path / "log").read_text() == "kept"
