import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.images.choice import choose_image, images_on_offer
from devpod_spawner.core.units import GIB
from tests.core.values import GPU, POOL, load, node, settings

T4 = {"nvidia.com/gpu.product": "Tesla-T4"}
CATALOG = build_catalog(
    settings(),
    [
        node("big"),
        *(node(f"small{n}", 1, T4) for n in range(4)),
        node("sliced", 0, T4, allocatable={f"{GPU}.shared": 4}),
        node("plain", 0, {}),
    ],
    [],
)
IMAGES = settings(
    images={
        "staff": {"image": "s:1", "groups": ["staff"], "default": True},
        "torch": "torch:2",
        "jax": "jax:1",
    }
).images


def refusal(function, *arguments):
    with pytest.raises(Refusal) as refused:
        function(*arguments)
    return f"{refused.value.reason}: {refused.value.message}"


def test_types_are_found_with_the_counts_that_a_node_holds():
    offered = {name: (gpu.resource, gpu.counts_on_offer) for name, gpu in CATALOG.items()}
    assert offered == {"h100": (GPU, [1, 2, 4, 8]), "t4": (GPU, [1]), "t4-shared": (f"{GPU}.shared", [1])}


def test_declared_types_replace_found_ones_and_take_the_defaults():
    given = settings(
        gpu_types={
            "cheap": {"node_selector": T4, "counts": [2, 1], "tolerations": [{"key": "spot"}]},
            "pool": POOL,
        },
        gpu_defaults={"runtime_class": "nvidia", "tolerations": [{"key": "all"}]},
    )
    catalog = build_catalog(given, [node("big", 0), node("small", 4, T4)], [])
    cheap = catalog["cheap"]
    assert list(catalog) == ["cheap", "pool"]
    assert (cheap.memory_gb, cheap.counts_on_offer, cheap.runtime_class) == (16, [1, 2], "nvidia")
    assert [each["key"] for each in cheap.tolerations] == [GPU, "sku", "all", "spot"]


def test_a_share_is_of_what_daemons_leave_on_the_smallest_node():
    nodes = [node("a"), node("b", allocatable={"cpu": "192"})]
    busy = [load("a", cpu=16_000, memory=200 * GIB, daemon=True), load("a", 4, cpu=40_000)]
    assert build_catalog(settings(), nodes, busy)["h100"].requests(2) == {
        GPU: 2,
        "cpu": 17_000,
        "memory": 178 * GIB,
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("h100:2", "2 × H100"),
        ("H100", "1 × H100"),
        (" h100 : 08 ", "8 × H100"),
        ("CPU", "None"),
        (None, "None"),
    ],
)
def test_choices(text, expected):
    assert str(choose_gpu(text, CATALOG, ())) == expected


@pytest.mark.parametrize(
    "text", ["h100:0", "h100:-1", "h100:", "h100:1.5", "h100:2:2", "h100:3", "cpu:2", "h100:²"]
)
def test_bad_counts(text):
    assert refusal(choose_gpu, text, CATALOG, ()).startswith("bad_gpu_count")


def test_more_than_a_node_gives_the_most_and_points_to_jobs():
    said = refusal(choose_gpu, "t4:4", CATALOG, ())
    assert said.startswith("more_than_a_node: A node holds at most 1 × T4")
    assert "multi-node job" in said


def test_two_shares_are_not_two_cards():
    assert refusal(choose_gpu, "t4-shared:2", CATALOG, ()).startswith("shared_gpu_count")


def test_a_limited_type_is_for_its_groups_and_is_not_suggested_to_others():
    catalog = build_catalog(settings(gpu_types={"h100": {"groups": ["lab:a"]}}), [node()], [])
    assert choose_gpu("h100", catalog, {"lab:a"}).count == 1
    assert "only for members of lab:a" in refusal(choose_gpu, "h100", catalog, {"lab:b"})
    assert refusal(choose_gpu, "h10", catalog, ()).endswith("'h10'. The choices are: cpu.")


def test_a_type_with_no_nodes_is_refused_unless_its_pool_can_grow():
    catalog = build_catalog(settings(gpu_types={"gone": {}, "pool": POOL}), [], [])
    assert refusal(choose_gpu, "gone", catalog, ()).startswith("no_nodes")
    assert choose_gpu("pool:8", catalog, ()).count == 8


def test_the_default_image_is_one_that_the_user_may_use():
    assert choose_image(None, IMAGES, "", {"staff"}).image == "s:1"
    assert choose_image(None, IMAGES, "", ()).image == "torch:2"
    assert choose_image(None, {}, "spawners:1", ()).image == "spawners:1"
    assert [each.name for each in images_on_offer(IMAGES, "", ())] == ["torch", "jax"]


def test_an_image_is_chosen_by_name_or_reference_and_only_from_the_offer():
    assert choose_image("JAX", IMAGES, "", ()) == choose_image("jax:1", IMAGES, "", ())
    assert refusal(choose_image, "s:1", IMAGES, "", ()).startswith("image_not_allowed")
    assert "Did you mean torch?" in refusal(choose_image, "troch", IMAGES, "", ())
    assert refusal(choose_image, "any:1", {}, "spawners:1", ()).startswith("no_such_image")
