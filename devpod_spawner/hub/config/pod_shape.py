"""A dev pod's name, labels and placement from the operator's settings alone, for probes that have no user."""

from typing import Any

from kubernetes_asyncio.client import V1NodeSelectorTerm, V1Toleration
from kubespawner import KubeSpawner
from kubespawner.utils import get_k8s_model
from traitlets.config import Config

from devpod_spawner.core.manifests.doctor import PodShape
from devpod_spawner.core.objects import Obj
from devpod_spawner.hub.config.operator_config import spawner_setting, values_of


def dev_pod_shape(config: Config) -> PodShape:
    def given(name: str) -> Any:
        return spawner_setting(config, name, KubeSpawner.class_traits()[name].default())

    def as_json(model: type, name: str) -> list[Obj]:
        return [_in_camel_case(get_k8s_model(model, each)) for each in values_of(given(name))]

    labels = given("common_labels") | given("extra_labels")
    labels |= dict.fromkeys(("component", "app.kubernetes.io/component"), given("component_label"))
    pull_secrets = given("image_pull_secrets")
    spec: Obj = {
        "nodeSelector": given("node_selector"),
        "tolerations": as_json(V1Toleration, "tolerations"),
        "schedulerName": given("scheduler_name"),
        "imagePullSecrets": [
            {"name": each} if isinstance(each, str) else each
            for each in ([pull_secrets] if pull_secrets and isinstance(pull_secrets, str) else pull_secrets)
        ],
    }
    if terms := as_json(V1NodeSelectorTerm, "node_affinity_required"):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    of_every_user = {key: value for key, value in labels.items() if "{" not in key + value}
    return PodShape(given("pod_name_template"), of_every_user, spec)


def _in_camel_case(model: Any) -> Obj:
    """A Kubernetes model as JSON, since KubeSpawner takes snake_case keys too."""
    fields = {key: getattr(model, name) for name, key in model.attribute_map.items()}
    return {key: value for key, value in fields.items() if value is not None}
