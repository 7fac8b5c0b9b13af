from devpod_spawner.core.doctor.kubernetes import NEEDED
from devpod_spawner.core.doctor.network import CHART_POLICY
from tests.helm.charts import CHART, NAMESPACE, one, render


def test_the_doctor_asks_for_just_the_rights_that_the_chart_grants():
    manifests = render(CHART)
    granted = {
        (namespace, group, resource, verb)
        for kind, namespace in (("Role", NAMESPACE), ("ClusterRole", ""))
        for rule in one(manifests, kind)["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    reviews = [right.review(NAMESPACE)["spec"]["resourceAttributes"] for right in NEEDED]
    assert granted == {
        (
            each["namespace"],
            each["group"],
            f"{each['resource']}/{each['subresource']}".rstrip("/"),
            each["verb"],
        )
        for each in reviews
    }
    assert one(manifests, "NetworkPolicy", CHART_POLICY)
