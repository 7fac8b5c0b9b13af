"""What a user who is not root is told of their image and their home."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from devpod_spawner.agent.init.superuser import chown_to_user
from devpod_spawner.agent.init.warnings import start_warnings
from tests.agent.local_pod import PAYLOAD_SOURCE

pytestmark = pytest.mark.root

UID, OLD_UID = 6001, 1000


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, UID, -1)
        (Path(name) / "root").mkdir(0o700)
        yield Path(name)


def as_the_user(environment):
    os.setresuid(UID, UID, 0)
    try:
        return start_warnings(environment)
    finally:
        os.setresuid(0, 0, 0)


def test_folders_that_are_missing_or_roots_own_bring_no_warning(folder):
    assert as_the_user({"HOME": str(folder), "PATH": f"/usr/bin::.:/nowhere/bin:{folder}/.local/bin"}) == []


def test_a_closed_folder_of_the_image_is_named(folder):
    [said] = as_the_user({"HOME": str(folder), "LD_LIBRARY_PATH": f"/usr/lib:{folder}/root/cuda/lib"})
    assert f"LD_LIBRARY_PATH has {folder}/root/cuda/lib, and uid {UID} cannot enter {folder}/root." in said


def test_so_is_one_that_a_virtual_environment_leads_into(folder):
    (folder / "python").symlink_to(folder / "root/.local/share/uv/python")
    [said] = as_the_user({"HOME": str(folder), "PATH": str(folder)})
    assert f"cannot enter {folder}/root." in said


def test_files_of_an_earlier_uid_are_named(folder):
    (folder / ".local").mkdir(0o755)
    os.chown(folder / ".local", OLD_UID, -1)
    [said] = as_the_user({"HOME": str(folder)})
    assert f"{folder}/.local belongs to uid {OLD_UID}, and you are uid {UID}" in said


def test_root_gives_back_its_own_files_and_follows_no_link(folder):
    home = folder / "root"
    for file in (folder / "outside", home / "roots", home / "theirs"):
        file.touch()
    os.chown(home / "theirs", OLD_UID, -1)
    (home / "link").symlink_to(folder)
    chown_to_user(home, {"DEVPOD_UID": str(UID)})
    owners = [file.stat().st_uid for file in (home, home / "roots", home / "theirs", folder / "outside")]
    assert owners == [UID, UID, OLD_UID, 0]


def test_stepping_down_for_sudo_keeps_only_the_capabilities_that_were_added():
    script = (
        f"import os; from devpod_spawner.agent.init.superuser import _become; _become({UID}); "
        "os.execv('/bin/grep', ['grep', '-E', '^(Uid|CapEff)', '/proc/self/status'])"
    )
    confined = ("setpriv", "--inh-caps=-all", "--bounding-set=-all,+setuid,+dac_override,+sys_admin")
    said = subprocess.check_output([*confined, sys.executable, "-c", script], text=True)
    assert said.split() == ["Uid:", *[str(UID)] * 4, "CapEff:", f"{1 << 21:016x}"]


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("{}/bin", "it has Python 3.8.10."),
        ("{}/root/conda/bin", "its PATH leads into {}/root, which is closed"),
    ],
)
def test_the_lack_of_a_recent_python_is_put_down_to_its_cause(folder, path, why):
    old = folder / "bin" / "python3"
    old.parent.mkdir()
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.8.10')
    old.chmod(0o755)
    script = (PAYLOAD_SOURCE / "libexec" / "agent").read_text()
    script = re.sub("/usr/bin/|/opt/|/root/|/dev/termination-", f"{folder}/", script)
    ended = subprocess.run(
        ["/bin/sh", "-c", script], env={"PATH": path.format(folder)}, user=UID, cwd="/", capture_output=True
    )
    assert ended.returncode == 78
    assert why.format(folder) in (folder / "log").read_text()
