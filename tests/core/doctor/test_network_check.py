"""The probes of NetworkPolicies, and what their findings do to the queue."""

from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.doctor import network, probes
from devpod_spawner.core.manifests.doctor import (
    EGRESS_PORT,
    INGRESS_PORT,
    OPEN_PORT,
    PORTS,
    PodShape,
    ProbePair,
)
from tests.core.values import settings
from tests.helm.policies import Network, Pod


def judged(before, after):
    ports = (None if each is None else frozenset(each) for each in (before, after))
    return network.judge_enforcement(*ports, "from a to b")


PASSED, LEAKED, UNCLEAR = judged([], [OPEN_PORT]), judged(PORTS, None), judged([], None)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([], [OPEN_PORT], "ok"),
        (PORTS, None, "not_enforced"),
        ([OPEN_PORT], None, "not_enforced"),
        ([], PORTS, "not_enforced"),
        ([], [OPEN_PORT, EGRESS_PORT], "not_enforced"),
        (None, [OPEN_PORT, INGRESS_PORT], "not_enforced"),
        ([], [], "no_pod_network"),
        (None, [OPEN_PORT], "inconclusive"),
        ([], None, "inconclusive"),
    ],
)
def test_only_a_change_that_the_policies_explain_is_enforcement(before, after, reason):
    assert judged(before, after).reason == reason


def test_one_lost_round_is_not_a_closed_port():
    log = 'noise\n7\n{"open": [1, 2]}\n{"open": [1, 2]}\n'
    assert network.steady(probes.records_in(log)) is None
    assert network.steady(probes.records_in(log + '{"open": [1]}\n{"open')) is None
    assert network.steady(probes.records_in(log + '{"open": [2, 1]}\n')) == {1, 2}


@pytest.mark.parametrize(
    ("current", "new", "is_held"),
    [
        (None, PASSED, False),
        (None, LEAKED, True),
        (None, UNCLEAR, True),
        (PASSED, UNCLEAR, False),
        (PASSED, LEAKED, True),
        (PASSED, network.no_policies("lab", accepted=False), True),
        (LEAKED, UNCLEAR, True),
        (LEAKED, PASSED, False),
    ],
)
def test_work_starts_only_after_a_pass_and_until_a_leak(current, new, is_held):
    current = network.updated(current, new)
    assert bool(network.why_held(current)) is is_held
    assert (network.next_check_in(current, new) <= timedelta(minutes=1)) is is_held
    report = network.report(current, accepted=False)
    assert (report.status == "fault" and report.fix.count(network.ACCEPT) == 1) is is_held


def test_admins_are_told_of_changes_alone():
    assert network.news(None, PASSED) is network.news(PASSED, PASSED) is network.news(LEAKED, LEAKED) is None
    assert "starts no work" in network.news(None, LEAKED) == network.news(PASSED, LEAKED)
    assert "starts again" in network.news(LEAKED, PASSED)


def made(shape):
    pair = ProbePair("c0ffee", settings(), shape)
    listener = pair.listener() | {"status": {"podIP": "10.0.0.2"}}
    listener["metadata"]["uid"] = "1"
    return listener, pair.caller(listener, apart=False), pair.policies(listener)


def test_probes_are_shaped_like_dev_pods_and_call_only_each_other():
    listener, caller, _ = made(
        PodShape(labels={"component": "singleuser-server"}, spec={"nodeSelector": {"a": "b"}})
    )
    for pod in (listener, caller):
        metadata = pod["metadata"]
        assert "ownerReferences" not in metadata
        assert metadata["name"].rpartition("-")[0] == "jupyter"
        assert (metadata["labels"]["component"], metadata["labels"][names.KIND]) == (
            "singleuser-server",
            "probe",
        )
        assert pod["spec"]["nodeSelector"] == {"a": "b"}
        assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in pod["spec"]["containers"][0]["env"]
    assert caller["spec"]["containers"][0]["command"][2:] == ["knock", "10.0.0.2", *map(str, PORTS)]


def test_a_plugin_that_mixes_up_two_pods_rules_fails():
    listener, caller, policies = made(PodShape())
    ends = Pod.of(caller, "10.0.0.1", "lab"), Pod.of(listener, "10.0.0.2", "lab")

    def reason():
        return judged([], [port for port in PORTS if Network(policies, "lab").open(*ends, port)]).reason

    assert reason() == "ok"
    for policy in policies:
        policy["spec"]["podSelector"] = {}
    assert reason() == "not_enforced"
