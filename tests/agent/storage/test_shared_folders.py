"""Users' folders on the volume that all read, and the links that have their names."""

import json
import os
import random

import pytest

from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.storage.shared_folders import prepare_all


@pytest.fixture
def start(tmp_path):
    def prepare(owner, name, as_of, folder=""):
        entry = {"root": str(tmp_path), "folder": folder, "shown_as": "/shared"}
        entry |= {"own": f".owners/{owner}", "name": name, "as_of": as_of}
        prepare_all({"DEVPOD_SHARED_FOLDERS": json.dumps([entry])})
        top = tmp_path / folder
        return {each.name: each.readlink().name for each in top.iterdir() if each.is_symlink()}

    return prepare


def test_the_folder_is_open_to_any_uid_and_found_by_name(start, tmp_path):
    assert start("gh1", "ada", 10, "lab/shared") == {"ada": "gh1"}
    assert os.readlink(tmp_path / "lab/shared/ada") == ".owners/gh1"
    assert {each.stat().st_mode & 0o777 for each in tmp_path.rglob("*")} == {0o777}


def test_a_renamed_user_keeps_their_folder_and_the_names_next_holder_gets_an_empty_one(start, tmp_path):
    start("gh1", "ada", 10)
    (tmp_path / "ada/thesis").touch()
    assert start("gh2", "ada", 20) == {"ada": "gh2"}
    assert start("gh1", "countess", 30) == {"ada": "gh2", "countess": "gh1"}
    assert start("gh1", "lovelace", 40) == {"ada": "gh2", "lovelace": "gh1"}
    assert (os.listdir(tmp_path / "ada"), os.listdir(tmp_path / "lovelace")) == ([], ["thesis"])


@pytest.mark.parametrize("seed", range(20))
def test_jobs_submitted_before_a_rename_do_not_undo_it(start, seed):
    earlier = [("gh1", "ada", 10), ("gh2", "bob", 11), ("gh1", "bob", 20), ("gh2", "eve", 19)]
    pods = [*earlier, ("gh1", "cy", 30), ("gh2", "ada", 31), *earlier]
    random.Random(seed).shuffle(pods)
    assert [start(*pod) for pod in pods][-1] == {"cy": "gh1", "ada": "gh2"}


@pytest.mark.parametrize("place", [".owners", ".owners/gh1"])
def test_a_link_in_the_place_of_the_folder_stops_the_start(start, tmp_path, place):
    (tmp_path / "theirs").mkdir()
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (tmp_path / place).symlink_to(tmp_path / "theirs")
    with pytest.raises(CannotStart, match=f"/shared cannot be set up by uid .*{place} is a link"):
        start("gh1", "ada", 10)
    assert os.listdir(tmp_path / "theirs") == []


def test_what_the_volume_held_before_is_left_alone(start, tmp_path, capfd):
    (tmp_path / "ada").write_text("a data set")
    (tmp_path / "bob").symlink_to("ada")
    start("gh1", "ada", 2**32)
    assert start("gh2", "bob", 2**32) == {"bob": "ada"}
    assert (tmp_path / "bob").read_text() == "a data set"
    assert "Your folder is /shared/.owners/gh1, but it has no link" in capfd.readouterr().err


def test_a_user_whose_name_cannot_be_a_link_loses_the_old_one(start):
    start("gh1", "ada", 10)
    assert start("gh1", None, 20) == {}
