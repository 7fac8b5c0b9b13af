import pytest

import devpod_spawner
from tests.helm.charts import CHART, NAMESPACE, ROOT, HelmError, helm, one, render


def grants(role):
    return {
        f"{group}/{resource}".lstrip("/"): set(rule["verbs"])
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_outside_its_namespace_the_hub_only_watches_capacity():
    watched = ["nodes", "pods", "persistentvolumes", "storage.k8s.io/storageclasses"]
    watched.append("snapshot.storage.k8s.io/volumesnapshotclasses")
    assert grants(one(render(CHART), "ClusterRole")) == {"resource.k8s.io/resourceslices": {"list"}} | {
        name: {"list", "watch"} for name in watched
    }


def test_the_hub_cannot_enter_pods_list_secrets_or_grant_rights():
    granted = grants(one(render(CHART), "Role"))
    assert set(granted) == {
        "pods",
        "pods/log",
        "persistentvolumeclaims",
        "secrets",
        "services",
        "events",
        "limitranges",
        "resourcequotas",
        "snapshot.storage.k8s.io/volumesnapshots",
        "batch/jobs",
        "networking.k8s.io/networkpolicies",
    }
    assert granted["secrets"] == {"get", "create", "patch"}
    assert granted["networking.k8s.io/networkpolicies"] == {"get", "create"}
    assert set().union(*granted.values()) == {"get", "list", "watch", "create", "patch", "delete"}


@pytest.mark.parametrize(("kind", "where"), [("Role", "Namespace"), ("ClusterRole", "Cluster")])
def test_the_manual_lists_exactly_the_charts_rights(kind, where):
    lines = (ROOT / "docs/security.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ")[1:3] for line in lines if line.startswith(f"| {where} |")]
    listed = {name: set(verbs.split(", ")) for names, verbs in rows for name in names.split(", ")}
    rules = one(render(CHART), kind)["rules"]
    assert listed == {name: set(rule["verbs"]) for rule in rules for name in rule["resources"]}


@pytest.mark.parametrize(
    ("values", "account", "created"),
    [({}, "hub", []), ({"serviceAccount": {"name": "123", "create": True}}, "123", ["123"])],
)
def test_both_roles_are_bound_to_the_hubs_account(values, account, created):
    manifests = render(CHART, values=values)
    for kind in ("Role", "ClusterRole"):
        binding = one(manifests, f"{kind}Binding")
        assert binding["subjects"] == [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}]
        assert one(manifests, binding["roleRef"]["kind"], binding["roleRef"]["name"])["kind"] == kind
    assert [each["metadata"]["name"] for each in manifests if each["kind"] == "ServiceAccount"] == created


def test_hubs_in_two_namespaces_share_no_object():
    first, second = (
        {
            (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"])
            for each in render(CHART, namespace=namespace)
        }
        for namespace in ("a" * 62 + "1", "a" * 62 + "2")
    )
    assert len(first) == len(second) > 0
    assert not first & second


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"networkPolicies": {}}, "networkPolicies"),
        ({"serviceAccount": {"name": ""}}, "name"),
        ({"networkPolicy": {"closedRanges": ["everything"]}}, "closedRanges"),
        # An empty selector would let every pod of the namespace in.
        ({"networkPolicy": {"proxyLabels": {"component": None}}}, "proxyLabels"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    with pytest.raises(HelmError, match=named):
        render(CHART, values=values)


def test_the_chart_is_well_formed_and_has_the_packages_version():
    helm("lint", "--strict", CHART)
    assert f"version: {devpod_spawner.__version__}\n" in helm("show", "chart", CHART)
