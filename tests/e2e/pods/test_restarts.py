"""A hub that crashes, or loses Kubernetes, costs no running pod. This hub is on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import NullPool, create_engine, inspect

from tests.support import wait_until


@pytest.fixture(scope="module")
def owner(zonal):
    user = zonal.user()
    yield user
    user.clean_up()


@pytest.fixture(scope="module")
def pods(zonal, owner):
    names = ("default", "ends-unseen", "stopped-later")
    for name in names:
        owner.api.post("pods", json={"gpu": "near", "name": name, "duration": "1h"}).raise_for_status()
    wait_until(lambda: all(owner.pod(name)["state"] == "running" for name in names), 120, "the pods")
    return {name: owner.pod(name) for name in names}


def lasting(pod):
    return {key: pod[key] for key in ("state", "gpu_type", "gpus", "started_at", "expires_at", "restarts")}


def works(hub, token):
    headers = {"Authorization": f"token {token}"}
    return httpx.get(f"{hub.url}/hub/api/devpod/v1/me", headers=headers, trust_env=False).is_success


@pytest.mark.slow
def test_our_tables_are_in_the_hubs_postgresql(zonal):
    tables = inspect(create_engine(zonal.database_url, poolclass=NullPool)).get_table_names()
    assert {"users", "alembic_version", "devpod_owners", "devpod_alembic_version"} <= set(tables)


@pytest.mark.slow
def test_a_crash_and_a_start_without_kubernetes_lose_only_what_really_ended(zonal, owner, pods):
    tokens = {name: zonal.run_in(pod, "echo $JUPYTERHUB_API_TOKEN").strip() for name, pod in pods.items()}
    host_key = owner.api.get("ssh").json()
    zonal.crash()
    zonal.kubectl("delete", "pod", pods["ends-unseen"]["kubernetes_name"], "--grace-period=1", "--wait=false")
    with zonal.kubernetes_out_of_reach():
        zonal.start()
        assert owner.api.get("gpus").json()["reason"] == "cluster_unavailable"
        assert owner.pod()["state"] == "running"

    wait_until(lambda: owner.pod("ends-unseen")["state"] == "stopped")
    assert owner.pod("ends-unseen")["message"] == "Its pod was deleted from the cluster."
    assert lasting(owner.pod()) == lasting(pods["default"])
    assert owner.api.get("ssh").json() == host_key
    assert owner.ssh("echo $DEVPOD_GPU_TYPE").stdout == "near\n"
    owner.down("stopped-later")
    assert [name for name, token in tokens.items() if works(zonal, token)] == ["default"]


@pytest.mark.slow
def test_while_kubernetes_is_away_nothing_starts_or_stops(zonal, owner, pods):
    with zonal.kubernetes_out_of_reach():
        with ThreadPoolExecutor() as pool:
            answers = [
                pool.submit(owner.api.post, "pods", json={"name": "another"}),
                pool.submit(owner.api.delete, "pods/default"),
            ]
            # Asking for a running server makes the hub poll it.
            polled = zonal.hub_api(owner, "POST", f"users/{owner.name}/server")
        assert "already running" in polled.text
        for answer in answers:
            assert answer.result().status_code == 503
            assert "Running pods are not affected" in answer.result().json()["message"]
    wait_until(lambda: owner.api.get("gpus").is_success, what="the hub to catch up")
    assert lasting(owner.pod()) == lasting(pods["default"])
    assert owner.api.post("pods/default/ticket").status_code == 200
