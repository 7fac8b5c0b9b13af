"""The overlays for fast networks, and the examples of their guide, as pods."""

import re

import pytest
import yaml

from devpod_spawner.core.objects import pod_requests
from tests.core.hardware.values import EFA, main_of, rank
from tests.core.values import H100, node
from tests.helm.charts import ROOT, values_files
from tests.helm.test_values import settings_of

P5 = {"node.kubernetes.io/instance-type": "p5.48xlarge"}
GUIDES = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("fast-networks", "profiling"))
EXAMPLES = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(hub:.*?)```", GUIDES, re.DOTALL)]


def test_two_p5_nodes_get_all_their_interfaces_in_one_zone():
    hub = settings_of(values_files("eks", "efa-p5"))
    pod = rank(hub, on=node(labels=P5), nodes=2)
    requests = pod_requests(pod["spec"])
    assert (requests[EFA], requests["hugepages-2Mi"]) == (32, 5120 * 2**20)
    assert pod["spec"]["nodeSelector"] == P5
    [near] = pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert near["topologyKey"] == "topology.kubernetes.io/zone"
    assert hub.disks["workspace"].storage_class == "efs-sc"


@pytest.mark.parametrize("gpus", [1, 8])
def test_each_pod_on_infiniband_takes_one_shared_device_and_may_lock_memory(gpus):
    hub = settings_of(values_files("bare-metal", "infiniband"))
    pod = rank(hub, on=node(labels=H100), gpu=f"h100:{gpus}", nodes=2)
    assert pod_requests(pod["spec"])["rdma/rdma_shared_device_a"] == 1
    assert main_of(pod)["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
    assert "podAffinity" not in pod["spec"]["affinity"]


def test_the_hub_accepts_the_guides_examples():
    loaded = [settings_of(values_files(), example) for example in EXAMPLES]
    assert len(loaded) >= 3
    assert all(hub.profiling.groups or all(gpu.fabric for gpu in hub.gpu_types.values()) for hub in loaded)
