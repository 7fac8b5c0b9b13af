import base64
import json
from types import SimpleNamespace

import pytest

from devpod_spawner.control.users.secrets import RestoredSecrets
from devpod_spawner.core import names
from devpod_spawner.store import owners, secrets
from tests.control.silent_cluster import silent_cluster
from tests.core.values import settings


@pytest.mark.parametrize("broken", [0, 1])
async def test_an_unreadable_registry_secret_hides_nobody_elses_logins(tmp_path, broken):
    async with silent_cluster(tmp_path, settings()) as cluster:
        context = cluster.services.context
        ids = [(await context.db.run(owners.link_account, n, f"user{n}", None, ())).id for n in (1, 2)]
        for owner in ids:
            text = "{" if owner == ids[broken] else json.dumps({"auths": {"ghcr.io": {}}})
            data = {".dockerconfigjson": base64.b64encode(text.encode()).decode()}
            cluster.put("secrets", {"metadata": {"name": names.registry_secret(owner)}, "data": data})

        await RestoredSecrets(context, SimpleNamespace(is_merged=True)).reconcile()

        listed = await context.db.run(secrets.of_owner, ids[1 - broken])
        assert [(each.kind, each.name) for each in listed] == [("registry", "ghcr.io")]
