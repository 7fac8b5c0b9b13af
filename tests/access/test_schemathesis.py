"""Requests made up from openapi.json, valid and not, never get a server error."""

import json
import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.hub.api import ENDPOINTS
from tests.access.world import FUZZER, public_key
from tests.support import unique

pytestmark = pytest.mark.slow

THOROUGHNESS = int(os.environ.get("DEVPOD_FUZZ_TIMES", 1))
# The probes start pods that no hook describes, and their body is two booleans.
FUZZED = [
    each for each in ENDPOINTS if (each.body or each.query or "{" in each.path) and "probes" not in each.path
]


@pytest.fixture(scope="module")
def fuzzer(sandbox, hub):
    """An admin, none of whose pods is ever scheduled: a made-up image or address must reach nothing."""
    name = unique(FUZZER)
    sandbox.github.set_teams(name, ["admins"])
    user = hub.user(name)
    yield user
    # A made-up default would bind the users of other tests.
    user.api.delete("admin/quotas", params={"scope": "default", "reason": "For the test."})
    pods = hub.objects_of(user, "pods")
    assert [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")] == []


@pytest.fixture(scope="module")
def real_names(fuzzer):
    """Without them, nearly every request would end at a 404."""

    def post(path, **body):
        return fuzzer.api.post(path, json=body).raise_for_status().json()

    post("disks", name="real", size="1Gi")
    post("disks/real/snapshots", name="real")
    post("pods", name="real")
    job = post("jobs", command=["true"], gpu="h100")["id"]
    key = post("keys", key=public_key())["id"]
    return {"name": "real", "user_name": fuzzer.name, "job_id": job, "request_id": job, "key_id": key}


@pytest.fixture(scope="module")
def schema(fuzzer):
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    # A pattern with a length in the thousands is very slow to make strings from.
    text = re.sub(r'"maxLength":\d{4,}', '"maxLength":255', fuzzer.api.get("openapi.json").text)
    return schemathesis.openapi.from_dict(json.loads(text), config=config)


@pytest.mark.parametrize(
    "endpoint",
    sorted(FUZZED, key=lambda each: each.method == "DELETE" or each.path.endswith(("stop", "cancel"))),
    ids=lambda each: f"{each.method} {each.path}",
)
def test_no_request_gets_a_server_error(fuzzer, real_names, schema, endpoint):
    operation, model = schema[f"/{endpoint.path}"][endpoint.method], endpoint.body or endpoint.query
    cases = operation.as_strategy()
    if model and model not in (SubmitJob, SubmitPipeline):  # negating its schema takes schemathesis a minute
        cases |= operation.as_strategy(GenerationMode.NEGATIVE)

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        max_examples=(5 + 2 * len(model.model_fields if model else ())) * THOROUGHNESS,
    )
    @given(cases, st.sampled_from([True, True, False]))
    def send(case, on_real_things):
        for name in case.path_parameters.keys() & real_names.keys() if on_real_things else ():
            case.path_parameters[name] = real_names[name]
        if "log" in endpoint.path and case.query:
            case.query.pop("follow", None)  # it would never end
        answer = case.call(
            str(fuzzer.api.base_url),
            headers={"Authorization": f"token {fuzzer.token}"},
            timeout=60,
            allow_redirects=False,
            proxies={"http": ""},
        )
        case.validate_response(answer, checks=[not_a_server_error])
        assert b"not_signed_in" not in answer.content

    send()
