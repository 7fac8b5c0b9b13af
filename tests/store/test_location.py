import pytest

from devpod_spawner.store.database import DatabaseError, database_url


@pytest.fixture(autouse=True)
def outside_kubernetes(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.mark.parametrize(
    ("own", "hubs", "expected"),
    [
        ("", "sqlite:////srv/hub/jupyterhub.sqlite", "sqlite:////srv/hub/devpod.sqlite"),
        ("", "sqlite:///jupyterhub.sqlite", "sqlite:////devpod.sqlite"),
        ("", "/srv/hub.db", "sqlite:////srv/devpod.sqlite"),
        ("", "postgresql://hub@db/hub", "postgresql+psycopg2://hub@db/hub"),
        ("", "postgresql+psycopg://hub@db/hub", "postgresql+psycopg://hub@db/hub"),
        ("sqlite:////data/ours.db", "mysql://db/hub", "sqlite:////data/ours.db"),
    ],
)
def test_ours_follows_the_hubs_unless_it_is_set(own, hubs, expected, monkeypatch):
    monkeypatch.chdir("/")
    assert str(database_url(own, hubs)) == expected


@pytest.mark.parametrize(
    ("own", "hubs", "problem"),
    [
        ("", "sqlite://", "JupyterHub.db_url is in memory"),
        ("sqlite:///:memory:", "", "DevPod.db_url is in memory"),
        ("", "mysql+pymysql://hub:hunter2@db/hub", "JupyterHub.db_url names mysql"),
        ("postgresql://hub:hunter2@db:port/hub", "", "DevPod.db_url is not a database URL"),
    ],
)
def test_places_that_cannot_work(own, hubs, problem):
    with pytest.raises(DatabaseError, match=problem) as refused:
        database_url(own, hubs)
    assert "hunter2" not in str(refused.value)


def test_in_a_pod_the_file_must_be_on_a_volume(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")
    assert database_url("", "sqlite:////dev/shm/hub/hub.sqlite").database == "/dev/shm/hub/devpod.sqlite"
    with pytest.raises(DatabaseError, match="outside any volume"):
        database_url("", "sqlite:////no-volume/hub.sqlite")
