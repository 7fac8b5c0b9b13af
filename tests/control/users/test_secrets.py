"""Users' secrets, when Kubernetes has no Secret for them yet."""

import pytest

from devpod_spawner.cluster.secret_values import read_values
from devpod_spawner.control.users.secrets import registry_logins
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SetRegistry
from devpod_spawner.core.errors import Refusal
from devpod_spawner.store import owners
from tests.control.silent_cluster import silent_cluster
from tests.core.values import ADA, settings


async def test_the_first_secret_is_listed_only_if_kubernetes_takes_it(tmp_path):
    async def refuse_to_create(request):
        return (400, "denied by a webhook") if request.method == "POST" else None

    async with silent_cluster(tmp_path, settings()) as cluster:
        secrets, api = cluster.services.secrets, cluster.services.cluster.api
        await cluster.services.context.db.run(owners.link_account, 1, "ada", None, ())
        cluster.admission = refuse_to_create
        with pytest.raises(Refusal, match="denied by a webhook"):
            await secrets.set_variable(ADA.owner, "TOKEN", "x")
        assert await secrets.of_owner(ADA.owner) == []

        cluster.admission = None
        await secrets.set_variable(ADA.owner, "TOKEN", "x")
        await secrets.set_registry(ADA.owner, "example.com", SetRegistry(username="a", password="b"))
        assert {each.name for each in await secrets.of_owner(ADA.owner)} == {"TOKEN", "example.com"}
        assert await read_values(api, names.variables_secret(ADA.owner)) == {"TOKEN": b"x"}
        assert await registry_logins(api, ADA.owner) == {"example.com": {"auth": "YTpi"}}
