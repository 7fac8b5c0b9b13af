"""What git tracks is sent, and whatever else will differ in the job is named."""

import pytest

from devpod_spawner.client import DevPodError
from devpod_spawner.client.jobs.code_files import CodeFiles
from tests.client.jobs.test_code_snapshots import files, git, write
from tests.client.scripted import ctl, job


@pytest.fixture
def code(tmp_path, monkeypatch):
    (folder := tmp_path / "code").mkdir()
    git(folder, "init", "-q")
    monkeypatch.chdir(folder)
    return folder


def test_tracked_files_are_sent_whatever_git_ignores(code):
    tracked = {"lm/data/wiki/train.txt", "logging.py", ".gitignore"}
    write(code, dict.fromkeys([*tracked, "lm/data/big.bin", "lm/data/raw/x", "log.txt"], ""))
    write(code, {".gitignore": b"# caf\xe9\ndata\nlog*\n"})
    git(code, "add", "-f", *tracked)
    assert files(code) == tracked
    assert files(code / "lm") == {"data/wiki/train.txt"}
    assert CodeFiles(code).notes([])[0] == "Not sent (ignored by git): lm/data/big.bin, lm/data/raw/, log.txt"


def test_a_submodule_follows_its_own_rules_alone(code, tmp_path):
    library = tmp_path / "library"
    write(library, {"logs.py": "", ".gitignore": "*.o"})
    git(library, "init", "-q")
    git(library, "add", ".")
    git(library, "commit", "-qm", "Start")
    git(code, "-c", "protocol.file.allow=always", "submodule", "-q", "add", str(library), "vendor/lib")
    write(code, {".gitignore": "log*\nvendor", ".git/modules/vendor/lib/info/exclude": "mine"})
    write(code, dict.fromkeys(["vendor/lib/login.py", "vendor/lib/a.o", "vendor/lib/mine", "vendor/x"], ""))
    inside = {name.removeprefix("vendor/") for name in files(code) if name.startswith("vendor/")}
    assert inside == {"lib/.gitignore", "lib/logs.py", "lib/login.py"}


@pytest.mark.parametrize("rule", ["*.bin", "data/", "data/**"])
def test_the_line_that_the_note_gives_brings_ignored_data_back(code, rule):
    write(
        code, {".gitignore": f"{rule}\n.env", ".env": "", "data/char/train.bin": "", "data/char/val.bin": ""}
    )
    [line] = (word for word in CodeFiles(code).notes([])[1].split() if word.startswith("!"))
    write(code, {".devpodignore": line})
    assert files(code) == {".gitignore", ".devpodignore", "data/char/train.bin", "data/char/val.bin"}


def test_one_file_can_be_brought_back_from_an_ignored_folder(code):
    write(code, {".gitignore": "data/\n.*", ".devpodignore": "!data/a/x", "data/a/x": "", "data/a/y": ""})
    assert files(code) == {"data/a/x"}


def test_outputs_with_no_record_of_their_fetch_stay_out_unless_asked_for(code):
    fetched = ["j1/logs/attempt-1/rank-0.log", "j1/out/ckpt.pt", "j2/3/logs/attempt-2/rank-1.log"]
    write(code, dict.fromkeys([*fetched, "src/logs/parse.py"], ""))
    assert files(code) == {"src/logs/parse.py"}
    assert CodeFiles(code).notes([]) == ["Not sent (fetched outputs): j1/, j2/"]
    write(code, {".devpodignore": "!j1/out/ckpt.pt"})
    assert files(code) == {"src/logs/parse.py", ".devpodignore", "j1/out/ckpt.pt"}


def test_a_command_in_one_text_is_searched_for_paths_of_this_machine(code):
    [note] = CodeFiles(code).notes(f"make && python train.py --out='{code}/new' >/dev/null")
    assert note.endswith(f"will not have: {code}/new")


def test_an_ignored_folder_that_waits_empty_for_results_is_there_in_the_job(code):
    write(code, {".gitignore": "checkpoints/\nruns/", "runs/old": ""})
    (code / "checkpoints").mkdir()
    assert [entry.name for entry in CodeFiles(code).entries] == [".gitignore", "checkpoints"]


def test_rules_in_utf16_are_refused_not_passed_over(code):
    write(code, {".gitignore": "secret".encode("utf-16")})
    with pytest.raises(DevPodError, match="gitignore is not UTF-8"):
        files(code)


def test_a_submit_names_what_will_differ_and_a_dry_run_lists_every_file(signed_in, code):
    signed_in.routes["POST jobs"] = job() | {"manifests": [], "warnings": []}
    write(
        code, {".gitignore": "*.bin\n__pycache__", "train.bin": "", "__pycache__/a.pyc": "", "../up.txt": ""}
    )
    (code / "sets").symlink_to("../sets")
    (code / "inside").symlink_to(".gitignore")
    said = ctl("run", "--dry-run", "--", "cat", "--file=../up.txt", "/etc/passwd").stderr.splitlines()
    notes = [
        line.rpartition(": ")[2] for line in said if line.startswith("Note") and "add a line" not in line
    ]
    assert notes == ["train.bin", "sets", "../up.txt"]
    listed = [" ".join(line.split()[2:]) for line in said if line.startswith(" ")]
    assert listed[:3] == [".gitignore", "inside", "sets"]
    assert listed[3:] == [".git/ (git's own)", "__pycache__/ (ignored by git)", "train.bin (ignored by git)"]
