from traitlets.config import Config

from devpod_spawner.hub.config.placement import dev_pod_shape


def test_probes_take_what_the_jupyterhub_chart_gives_every_dev_pod():
    c, term = Config(), {"matchExpressions": [{"key": "purpose", "operator": "In", "values": ["user"]}]}
    c.KubeSpawner.node_affinity_required.append(term)
    c.KubeSpawner.update(
        common_labels={"app": "jupyterhub"},
        extra_labels={"team": "vision", "of": "{username}"},
        tolerations={"a": {"key": "dedicated", "operator": "Exists", "toleration_seconds": 5}},
        image_pull_secrets=["registry", {"name": "another"}],
        pod_name_template="lab-{user_server}",
    )
    shape = dev_pod_shape(c)
    assert shape.name_template == "lab-{user_server}"
    assert {
        "app": "jupyterhub",
        "team": "vision",
        "component": "singleuser-server",
    }.items() <= shape.labels.items()
    assert "of" not in shape.labels
    assert shape.spec["tolerations"] == [{"key": "dedicated", "operator": "Exists", "tolerationSeconds": 5}]
    assert shape.spec["imagePullSecrets"] == [{"name": "registry"}, {"name": "another"}]
    [required] = shape.spec["affinity"]["nodeAffinity"].values()
    assert required == {"nodeSelectorTerms": [term]}


def test_with_no_settings_probes_go_anywhere():
    assert not any(dev_pod_shape(Config()).spec.values())
