import pytest
from pydantic import ValidationError

from tests.core.values import settings


def test_four_disks_by_default():
    disks = settings().disks
    assert {name: (disk.mount_path, disk.size, disk.access_mode) for name, disk in disks.items()} == {
        "workspace": ("/workspace", "50Gi", "ReadWriteMany"),
        "data": ("/data", "100Gi", "ReadWriteMany"),
        "cache": ("/cache", "50Gi", "ReadWriteMany"),
        "outputs": ("/outputs", "100Gi", "ReadWriteMany"),
    }


def test_disks_can_be_turned_off_moved_and_added():
    volumes = {
        "data": False,
        "cache": {"enabled": False},
        "workspace": {"mount_path": "/home/jovyan/"},
        "sets": {},
    }
    given = settings(volumes=volumes)
    assert [disk.mount_path for disk in given.disks.values()] == ["/home/jovyan", "/outputs", "/sets"]
    assert given.home == "/home/jovyan"


def test_there_is_a_home_even_with_no_workspace():
    assert settings(volumes={"workspace": False}).home == "/workspace"


@pytest.mark.parametrize(
    ("volumes", "problem"),
    [
        ({"data": {"mount_path": "data"}}, "absolute path"),
        ({"data": {"mount_path": "/a/../etc"}}, "absolute path"),
        ({"data": {"mount_path": "//tmp"}}, "is taken"),
        ({"data": {"mount_path": "/opt/devpod/bin"}}, "is taken"),
        ({"data": {"mount_path": "/cache/"}}, "two disks"),
        ({"data": {"mount_path": "/workspace"}, "workspace": False}, "two disks"),
        ({"data": {"size": "0"}}, "more than 0"),
        ({"data": {"read_only": True}}, "set claim too"),
        ({"data": {"claim": "nfs", "sub_path": "/a"}}, "relative path"),
        ({"data": {"claim": "nfs", "sub_path": "../{owner}"}}, "relative path"),
        ({"data": {"claim": "nfs", "sub_path": "{user}"}}, "only {owner} and {username}"),
        ({"workspace": {"claim": "nfs"}}, "each user's home"),
        ({"workspace": {"claim": "nfs", "sub_path": "{owner}", "read_only": True}}, "must be writable"),
        ({"My Disk": {}}, "lower-case"),
    ],
)
def test_disks_that_cannot_work(volumes, problem):
    with pytest.raises(ValidationError, match=problem):
        settings(volumes=volumes)


@pytest.mark.parametrize("name", ["cpu", "none"])
def test_no_gpu_type_takes_the_name_for_none(name):
    with pytest.raises(ValidationError, match="no GPU"):
        settings(gpu_types={name: {}})
