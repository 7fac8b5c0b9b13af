"""PCIe and SXM cards of one model, and what was stored under the model's name."""

from datetime import timedelta

import pytest

from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.queue.leases import lease_rule
from devpod_spawner.core.queue.quotas import caps_of
from devpod_spawner.core.usage.pod_times import billing
from tests.core.values import ADA, node, settings

SXM, PCIE = "NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe"


def catalog_of(*products):
    nodes = [node(each, labels={"nvidia.com/gpu.product": each}) for each in products]
    return build_catalog(settings(), nodes, [])


@pytest.mark.parametrize(
    ("name", "sxm", "pcie"),
    [
        ("h100", SXM, PCIE),
        ("a100-40", "NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB"),
        ("a100-80", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"),
        ("a100-80", "A100_NVLINK_80GB", "A100_PCIE_80GB"),
        ("h200", "NVIDIA-H200", "NVIDIA-H200-NVL"),
    ],
)
def test_each_is_a_type_of_its_own(name, sxm, pcie):
    found = {each.name: [n.name for n in each.nodes] for each in catalog_of(pcie, sxm).values()}
    assert found == {name: [sxm], f"{name}-pcie": [pcie]}


def test_pcie_cards_alone_keep_the_models_name_and_answer_to_both():
    catalog = catalog_of(PCIE)
    assert [(name, each.title) for name, each in catalog.items()] == [("h100", "H100 PCIe")]
    assert choose_gpu("h100-pcie:2", catalog, ()).type is catalog.get("h100-pcie") is catalog["h100"]
    assert catalog_of(SXM).get("h100-pcie") is None


def test_shares_by_mps_are_told_from_time_slices():
    shared = {"nvidia.com/gpu.product": "Tesla-T4-SHARED"}
    nodes = [
        node(way, labels=shared | {"nvidia.com/gpu.sharing-strategy": way}) for way in ("mps", "time-slicing")
    ]
    found = {name: each.uses_mps for name, each in build_catalog(settings(), nodes, []).items()}
    assert found == {"t4-shared": False, "t4-shared-mps": True}


@pytest.mark.parametrize("declared", [None, {"h100": {}, "h100-pcie": {}}])
def test_the_models_quota_price_and_lease_hold_for_a_discovered_variant(declared):
    given = settings(
        gpu_types=declared,
        quotas={"default": {"gpus_by_type": {"h100": 4}}},
        usage={"prices": {"h100": 2}},
        leases={"types": {"h100": {"max": "9h"}}},
    )
    caps = caps_of(given.quotas, ADA, types_are_discovered=not declared)
    counted = [cap.share_of("job", "h100-pcie", 2) for cap in caps if cap.gpu_type]
    price, rule = (
        billing(ADA, "h100-pcie", given.usage)["price"],
        lease_rule(given.leases, "pod", "h100-pcie", ()),
    )
    assert (counted, price) == (([0], None) if declared else ([2], 2))
    assert rule.ceiling == timedelta(hours=48 if declared else 9)
