import os
import random
import subprocess
import tarfile

import pytest

from devpod_spawner.client import DevPodError
from devpod_spawner.client.jobs import code_files
from devpod_spawner.client.jobs.code_snapshot import freeze


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def members(folder):
    with freeze(folder) as snapshot:
        snapshot.tar.seek(0)
        with tarfile.open(fileobj=snapshot.tar) as tar:
            return {member.name: member for member in tar}


def files(folder):
    return {name for name, member in members(folder).items() if not member.isdir()}


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
    return subprocess.check_output(command, text=True).strip()


def digest(folder):
    with freeze(folder) as snapshot:
        return snapshot.digest


def test_it_leaves_out_what_git_does(code):
    patterns = [
        "*",
        "*/",
        "a",
        "a/",
        "/a",
        "b/*",
        "a/**",
        "**/b",
        "a/b",
        "*.log",
        "a/**/x.py",
        "x.p[yz]",
        "?",
        "#a",
        "**",
        "b  ",
        "/b/",
        "**/",
        "!",
        "\\",
    ]
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    write(code, {folder + name: "" for folder in folders for name in ("x.py", "y.log")} | {"b/b": ""})
    git(code, "init", "-q")
    choose = random.Random(0)
    for _ in range(200):
        rules = {
            file: "\n".join(
                choose.choice(["", "", "!"]) + each for each in choose.sample(patterns, choose.randrange(4))
            )
            for file in (".git/info/exclude", ".gitignore", "a/.gitignore")
        }
        write(code, rules)
        assert files(code) == set(git(code, "ls-files", "--others", "--exclude-standard").split()), rules


def test_devpodignore_has_the_last_word(code):
    write(
        code,
        {".gitignore": "*.cfg\r\n.*\r\n", ".devpodignore": "data/\r\n!local.cfg\r\n".encode("utf-8-sig")},
    )
    write(code, {"data/big": "", "local.cfg": "", "other.cfg": "", "train.py": ""})
    assert files(code) == {"local.cfg", "train.py"}


def test_a_subfolder_follows_its_repositorys_rules_unless_they_ignore_it_whole(code):
    git(code, "init", "-q")
    write(code, {".gitignore": "*.log\ntries/", "src/a.py": "", "src/a.log": "", "tries/1/b.py": ""})
    assert files(code / "src") == {"a.py"}
    assert files(code / "tries/1") == {"b.py"}


def test_modes_links_empty_folders_and_odd_names_are_kept(code):
    odd = "a b/" + "é" * 100 + "\n" + os.fsdecode(b"\xff")
    write(code, {"run.sh": "", odd: ""})
    (code / "run.sh").chmod(0o4750)
    (code / "empty").mkdir()
    (code / "data").symlink_to("/data/sets")
    os.mkfifo(code / "pipe")
    kept = members(code)
    assert set(kept) == {"run.sh", "a b", odd, "empty", "data"}
    assert (kept["run.sh"].mode, kept["data"].linkname) == (0o750, "/data/sets")


def test_tokens_and_keys_are_never_included(home):
    write(home, {".config/devpodctl/config.json": "", ".ssh/id": "", "train.py": ""})
    write(home, {"devpod-backup-20270104-031700.zip": ""})
    assert files(home) == {"train.py"}


def test_the_digest_follows_content_and_mode_and_nothing_else(code, tmp_path):
    write(code, {"a": "1", "b/c": "2"})
    write(tmp_path / "other", {"b/c": "2", "a": "1"})
    os.utime(code / "a", (0, 0))
    digests = [digest(code)]
    assert digest(tmp_path / "other") == digests[0]
    (code / "a").chmod(0o755)
    digests.append(digest(code))
    write(code, {"a": "3"})
    assert len({*digests, digest(code)}) == 3


def test_the_commit_is_recorded(code):
    def state():
        with freeze(code) as snapshot:
            return snapshot.git

    git(code, "init", "-q")
    assert state() == {}
    git(code, "commit", "-q", "--allow-empty", "-m", "Start")
    assert state() == {"git_commit": git(code, "rev-parse", "HEAD"), "git_dirty": False}
    write(code, {"new.py": ""})
    assert state()["git_dirty"]


def test_too_large_a_folder_is_refused_naming_its_largest_files(code, monkeypatch):
    for name, mebibytes in {"small.bin": 60, "model.pt": 150, "ignored.pt": 900}.items():
        with (code / name).open("wb") as file:
            file.truncate(mebibytes << 20)
    write(code, {".gitignore": "ignored.pt"})
    with pytest.raises(DevPodError, match=r"(?s)210 MiB.*200 MiB.*150 MiB  model.pt\n +60 MiB  small.bin"):
        digest(code)
    monkeypatch.setattr(code_files, "MAX_FILES", 2)
    with pytest.raises(DevPodError, match="too many"):
        digest(code)
