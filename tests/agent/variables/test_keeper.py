"""Bounds, a full disk, a slow save, whose save is whose, devices, and a value that would reopen its file."""

import json
import threading
import types

import pytest

from devpod_spawner.agent.variables import keeper as keeping
from devpod_spawner.agent.variables.keeper import Keeper
from devpod_spawner.agent.variables.memory import device_for
from devpod_spawner.agent.variables.store import Store
from tests.agent.variables.plain_kernel import shell_of
from tests.agent.variables.pods import new_notebook


@pytest.fixture
def kernel(tmp_path):
    def start(key="a", **variables):
        main = types.ModuleType("__main__")
        keeper = Keeper(
            shell_of(main),
            Store({"DEVPOD_VARIABLES": str(tmp_path / "s"), "DEVPOD_VARIABLES_BYTES": "500000"}),
        )
        keeper.open(key, is_clean=False)
        vars(main).update(variables)
        return keeper

    return start


def test_a_value_beyond_the_bound_is_named_and_the_oldest_save_makes_room(kernel):
    first = kernel(large=bytes(10**6), fits=bytes(300_000))
    assert list(first.survey().unsaved) == list(first.save("a").unsaved) == ["large"]
    kernel("b", fits=bytes(300_000)).save("b")
    assert first.store.prune() == ["a"]
    assert kernel().note == "This notebook's saved variables were removed to make room for others."
    assert not kernel().note


def test_an_earlier_save_does_not_stand_in_for_one_that_was_pruned(kernel):
    kernel(x=1).save("a")
    kernel("none", x=bytes(300_000)).save("a")
    (other := kernel("b", x=bytes(300_000))).save("b")
    other.store.prune()
    assert not kernel().variables()


def test_a_notebook_is_told_that_its_variables_expired(kernel):
    (first := kernel(x=1)).save("a")
    Store({"DEVPOD_VARIABLES": first.store.root, "DEVPOD_VARIABLES_SECONDS": "0"}).prune()
    assert "were removed after 0 days" in kernel().note


def test_the_note_tells_of_a_thread_that_ran_the_notebooks_code(kernel):
    first, began, ended = kernel(), threading.Event(), threading.Event()
    train = eval("lambda began, ended: (began.set(), ended.wait())", first._shell.user_ns)
    first._shell.user_ns["x"] = 1
    threading.Thread(target=train, args=(began, ended), daemon=True).start()
    began.wait()
    first.save("a")
    ended.set()
    assert "A thread was running" in kernel().note


def test_a_disk_with_no_room_leaves_the_earlier_save(kernel):
    kernel(x=1).save("a")
    second = kernel(x=bytes(100_000))
    second.store.free_bytes = lambda: 50_000
    with pytest.raises(OSError, match="No space"):
        second.save("a")
    assert kernel().variables() == {"x": 1}


def test_of_two_pods_the_later_save_wins_and_the_other_is_kept(kernel):
    for each in [kernel(x=1), kernel(x=2)]:
        each.save("a")
    third = kernel()
    assert third.variables() == {"x": 2}
    third.command("a", ["restore", "earlier"])
    assert third.variables() == {"x": 1}


def test_a_first_save_that_runs_out_of_time_keeps_the_small_variables(kernel, monkeypatch):
    monkeypatch.setattr(keeping, "SMALL_BYTES", 100_000)
    first = kernel(large=bytes(200_000), x=1)
    first.save_in_time("a", interrupted=False, give_up=lambda: bool(first.base))
    second = kernel()
    assert second.variables() == {"x": 1}
    assert "Not restored: large (it is large, and the save" in second.note

    kernel("b", large=bytes(200_000), x=1).save_in_time("b", interrupted=False, give_up=lambda: False)
    assert kernel("b").variables().keys() == {"large", "x"}
    assert len(first.store.saves("b")) == 1


def test_variables_follow_a_renamed_notebook_and_not_its_old_name_or_a_copy(kernel, tmp_path):
    def notebook(name, *cells):
        (tmp_path / name).write_text(json.dumps(new_notebook(*cells)))
        return str(tmp_path / name)

    kernel(untitled := notebook("Untitled.ipynb", "1"), x=1).save(untitled)
    assert not kernel(notebook("copy.ipynb", "1")).variables()
    renamed, new = notebook("renamed.ipynb", "1"), kernel(notebook("Untitled.ipynb"))
    assert not new.variables()
    assert "another notebook that had this name" in new.note
    assert kernel(renamed).variables() == {"x": 1}


def test_a_kernel_that_died_is_clean_and_says_what_can_be_restored(kernel):
    kernel(x=1).save("a")
    again = kernel("none")
    again.open("a", is_clean=True)
    assert not again.variables()
    assert "%variables restore" in again.note
    assert not kernel().variables()


@pytest.mark.parametrize(
    ("device", "gpus", "place"),
    [
        ("cuda:0", 1, "cuda:0"),
        ("cuda:3", 4, "cuda:3"),
        ("cuda:1", 1, "cpu"),
        ("cuda", 1, "cuda"),
        ("cuda", 0, "cpu"),
    ],
)
def test_a_tensor_goes_to_its_own_gpu_or_to_the_cpu(device, gpus, place):
    assert device_for(device, gpus) == place


def test_a_value_cannot_empty_a_file_as_it_loads(kernel, tmp_path):
    (file := tmp_path / "log").write_text("kept")

    class Log:
        def __reduce__(self):
            return open, (str(file), "w")

    kernel(log=Log(), x=1).save("a")
    assert "Not restored: log" in kernel().note
    assert file.read_text() == "kept"
