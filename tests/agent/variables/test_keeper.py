"""Bounds, a full disk, two kernels with one key, and a value that would reopen its file."""

import types

import pytest

from devpod_spawner.agent.variables.keeper import Keeper
from devpod_spawner.agent.variables.store import Store


@pytest.fixture
def kernel(tmp_path):
    def start(key="a", **variables):
        main = types.ModuleType("__main__")
        shell = types.SimpleNamespace(user_module=main, user_ns=vars(main), user_ns_hidden={})
        keeper = Keeper(
            shell, Store({"DEVPOD_VARIABLES": str(tmp_path / "s"), "DEVPOD_VARIABLES_BYTES": "500000"})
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


def test_a_value_cannot_empty_a_file_as_it_loads(kernel, tmp_path):
    (file := tmp_path / "log").write_text("kept")

    class Log:
        def __reduce__(self):
            return open, (str(file), "w")

    kernel(log=Log(), x=1).save("a")
    assert "Not restored: log" in kernel().note
    assert file.read_text() == "kept"
