import pytest

from devpod_spawner.core.hardware.gpu_labels import accelerators_of, is_gpu_resource
from tests.core.values import GPU, node

GFD = "nvidia.com/gpu.product"
GKE = "cloud.google.com/gke-accelerator"
KARPENTER = "karpenter.k8s.aws/instance-gpu-name"
EKS = "eks.amazonaws.com/instance-gpu-name"
AKS = "karpenter.azure.com/sku-gpu-name"
COREWEAVE = "gpu.nvidia.com/class"

SPELLINGS = {
    ("t4", 16): {GFD: "Tesla-T4", GKE: "nvidia-tesla-t4", KARPENTER: "t4", EKS: "t4", AKS: "T4"},
    ("l4", 24): {GFD: "NVIDIA-L4", GKE: "nvidia-l4", KARPENTER: "l4", EKS: "l4"},
    ("a10g", 24): {GFD: "NVIDIA-A10G", KARPENTER: "a10g"},
    ("l40s", 48): {GFD: "NVIDIA-L40S", KARPENTER: "l40s"},
    ("a100", None): {AKS: "A100", EKS: "a100"},
    ("a100-40", 40): {
        GFD: "NVIDIA-A100-SXM4-40GB A100-SXM4-40GB NVIDIA-A100-PCIE-40GB",
        GKE: "nvidia-tesla-a100",
    },
    ("a100-80", 80): {
        GFD: "NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe",
        GKE: "nvidia-a100-80gb",
        COREWEAVE: "A100_NVLINK_80GB A100_PCIE_80GB",
    },
    ("h100", 80): {
        GFD: "NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe",
        GKE: "nvidia-h100-80gb nvidia-h100-mega-80gb",
        KARPENTER: "h100",
        COREWEAVE: "H100_NVLINK_80GB",
        "gpu.nvidia.com/model": "H100_NVLINK_80GB",
    },
    ("h200", 141): {
        GFD: "NVIDIA-H200",
        GKE: "nvidia-h200-141gb",
        KARPENTER: "h200",
        EKS: "h200",
        COREWEAVE: "H200",
    },
    ("b200", 180): {GFD: "NVIDIA-B200", GKE: "nvidia-b200", KARPENTER: "b200"},
}


def found(labels, resources=None):
    given = node(labels=labels, gpus=0, allocatable=resources or {GPU: 1})
    return [(each.name, each.memory_gb) for each in accelerators_of(given)]


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        (k, v, gpu)
        for gpu, labels in SPELLINGS.items()
        for k, values in labels.items()
        for v in values.split()
    ],
)
def test_every_vendors_spelling(key, value, expected):
    assert found({key: value}) == [expected]


@pytest.mark.parametrize(("mib", "expected"), [("40960", ("a100-40", 40)), ("81920", ("a100-80", 80))])
def test_memory_tells_the_two_a100_apart(mib, expected):
    assert found({KARPENTER: "a100", "karpenter.k8s.aws/instance-gpu-memory": mib}) == [expected]


@pytest.mark.parametrize(
    ("labels", "resource", "expected"),
    [
        (
            {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"},
            "gpu",
            ("mi300x", 192),
        ),
        ({"beta.amd.com/gpu.product-name": "AMD_Instinct_MI300X_VF"}, "gpu", ("mi300x", None)),
        ({"amd.com/gpu.device-id": "7408"}, "gpu", ("mi250x", None)),
        ({"beta.amd.com/gpu.device-id": "740c"}, "gpu", ("mi250x", None)),
        ({"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G"}, "spx_nps1", ("mi300x-spx-nps1", 192)),
        (
            {"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G"},
            "cpx_nps4",
            ("mi300x-cpx-nps4", None),
        ),
        ({"amd.com/gpu.device-id": "abcd"}, "gpu", ("amd-abcd", None)),
    ],
)
def test_amd(labels, resource, expected):
    assert found(labels, {f"amd.com/{resource}": 8}) == [expected]


@pytest.mark.parametrize(
    ("labels", "resource", "expected"),
    [
        ({GFD: "NVIDIA-RTX-6000-Ada", "nvidia.com/gpu.memory": "49140"}, GPU, ("rtx-6000-ada", 48)),
        ({GFD: "NVIDIA-GH200-480GB"}, GPU, ("gh200-480gb", 96)),
        ({GFD: "NVIDIA-GH200-480GB", "nvidia.com/gpu.memory": "97871"}, GPU, ("gh200-480gb", 96)),
        ({GFD: "NVIDIA-GH200-144G-HBM3e"}, GPU, ("gh200-144g-hbm3e", 144)),
        ({GFD: "GRID-A100-4C", "nvidia.com/gpu.memory": "4096"}, GPU, ("grid-a100-4c", 4)),
        ({"kubernetes.azure.com/accelerator": "nvidia"}, GPU, ("nvidia-gpu", None)),
        ({}, "gpu.intel.com/i915", ("intel-gpu", None)),
        ({}, "gpu.intel.com/xe", ("intel-gpu", None)),
    ],
)
def test_other_models_go_by_their_own_names(labels, resource, expected):
    assert found(labels, {resource: 1}) == [expected]


@pytest.mark.parametrize("profile", "1g.5gb 2g.10gb 3g.20gb 7g.40gb 1g.10gb 2g.20gb 3g.40gb 7g.80gb".split())  # noqa: SIM905
def test_mig_slices_under_either_strategy(profile):
    expected = [(f"a100-{profile}", int(profile[3:-2]))]
    assert found({GFD: "A100-SXM4-40GB"}, {f"nvidia.com/mig-{profile}": 7}) == expected
    assert found({GFD: f"A100-SXM4-40GB-MIG-{profile}"}) == expected


def test_shares_are_told_from_whole_cards():
    assert found({GFD: "Tesla-T4-SHARED"}) == [("t4-shared", 16)]
    assert found({GFD: "Tesla-T4", "nvidia.com/gpu.replicas": "4"}) == [("t4-shared", 16)]
    assert found({GFD: "A100-SXM4-40GB-MIG-1g.5gb-SHARED"}) == [("a100-1g.5gb-shared", 5)]
    renamed = {GFD: "Tesla-T4", "nvidia.com/gpu.replicas": "4"}
    assert found(renamed, {GPU: 0, f"{GPU}.shared": 4}) == [("t4-shared", 16)]
    assert found(renamed, {GPU: 1, f"{GPU}.shared": 4}) == [("t4", 16), ("t4-shared", 16)]


def test_labels_alone_make_no_gpu_and_empty_ones_say_nothing():
    assert found({GFD: "NVIDIA-H200"}, {GPU: 0}) == []
    assert found({COREWEAVE: "", GKE: "nvidia-l4"}) == [("l4", 24)]
    assert found({COREWEAVE: "H200", GKE: "true"}) == [("h200", 141)]


@pytest.mark.parametrize(
    "resource",
    ["vpc.amazonaws.com/efa", "rdma/ib", "nvidia.com/mlnxnics", "networking.gke.io.networks/rdma-0"],
)
def test_network_cards_are_no_gpus(resource):
    assert not is_gpu_resource(resource)
