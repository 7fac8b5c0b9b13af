"""helm-values/ and the install guide's examples, as the hub and the JupyterHub chart take them."""

import re
from functools import reduce

import pytest
import yaml
from traitlets.config import Config

import devpod_spawner
from devpod_spawner.hub.authenticator import DevPodGitHubAuthenticator
from devpod_spawner.hub.config.operator_config import check_operator_config
from devpod_spawner.hub.settings import load_settings
from tests.helm.charts import (
    CHART,
    OVERLAYS,
    ROOT,
    VALUES,
    Z2JH_CHART,
    HelmError,
    needs_z2jh,
    one,
    render,
    values_files,
)

GUIDE = (ROOT / "docs/install.md").read_text()
OTHER_GUIDES = ("moving-from-z2jh", "building-images", "gpus")
PAGES = GUIDE + "".join((ROOT / f"docs/{name}.md").read_text() for name in OTHER_GUIDES)
EXAMPLES = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(hub:.*?)```", PAGES, re.DOTALL)]
CLUSTERS = [name for name in OVERLAYS if name not in ("ssh-nodeport", "efa-p5", "infiniband")]
# The files to pass to helm, and then the values to put on top.
INSTALLS = [
    pytest.param(values_files(), {}, id="base"),
    *(pytest.param(values_files(name), {}, id=name) for name in OVERLAYS),
    *(
        pytest.param(values_files(name), example, id=f"{name}-example-{number}")
        for name in CLUSTERS
        for number, example in enumerate(EXAMPLES)
    ),
]


def merge(base, change):
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: merge(base.get(key), value) for key, value in change.items()}
    return change


def merged(files, values=None):
    return reduce(merge, [*(yaml.safe_load(file.read_text()) for file in files), values or {}])


def settings_of(files, values=None):
    return load_settings(Config(merged(files, values)["hub"]["config"]))


def test_the_guide_covers_every_overlay_and_has_examples():
    assert [name for name in OVERLAYS if f"`{name}.yaml`" not in GUIDE] == []
    assert set(CLUSTERS) >= {"gke", "eks", "coreweave", "bare-metal"}
    assert len(EXAMPLES) >= 5


@pytest.mark.parametrize(("files", "values"), INSTALLS)
def test_the_hub_accepts_the_settings(files, values):
    assert settings_of(files, values).ssh.image.startswith("registry.example.org/")
    check_operator_config(Config(merged(files, values)["hub"]["config"]), settings_of(files, values))
    given = merged(files, values)["hub"]["config"]["DevPodGitHubAuthenticator"]
    assert given.keys() <= set(DevPodGitHubAuthenticator.class_trait_names(config=True))


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_each_cluster_has_four_disks_that_any_node_can_mount(cluster):
    disks = settings_of(values_files(cluster)).disks
    assert list(disks) == ["workspace", "data", "cache", "outputs"]
    assert all(disk.storage_class and disk.access_mode == "ReadWriteMany" for disk in disks.values())


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_no_overlay_waives_what_keeps_users_apart(overlay):
    settings = settings_of(values_files(overlay))
    assert not settings.users_trust_one_another
    assert not settings.accept_unenforced_network_policies


def guides_certificate():
    given = dict(re.findall(r"--set certificate\.(\w+)=(\S+)", GUIDE))
    return one(render(CHART, values={"certificate": given}), "Certificate")["spec"]


def test_the_guides_certificate_covers_the_hub_and_its_users_and_has_the_guides_issuer():
    site, certificate = merged(values_files()), guides_certificate()
    host = site["hub"]["config"]["JupyterHub"]["subdomain_host"].removeprefix("https://")
    assert certificate["dnsNames"] == [host, f"*.{host}"]
    assert certificate["secretName"] == site["proxy"]["https"]["secret"]["name"]
    [issuer] = map(yaml.safe_load, re.findall(r"```yaml\n(apiVersion: cert-manager.*?)```", GUIDE, re.DOTALL))
    assert certificate["issuerRef"] == {"kind": issuer["kind"], "name": issuer["metadata"]["name"]}
    assert all("dns01" in solver for solver in issuer["spec"]["acme"]["solvers"])


def test_a_certificate_is_asked_for_only_with_a_host_and_an_issuer():
    assert "Certificate" not in {each["kind"] for each in render(CHART)}
    with pytest.raises(HelmError, match=r"needs certificate\.issuer"):
        render(CHART, values={"certificate": {"host": "hub.example.org"}})


@needs_z2jh
def test_the_proxy_routes_by_host_serves_that_certificate_and_restarts_for_a_new_one():
    proxy = one(render(Z2JH_CHART, values_files()), "Deployment", "proxy")["spec"]["template"]
    secret, [container] = guides_certificate()["secretName"], proxy["spec"]["containers"]
    options = {"--host-routing", "--ssl-key=/etc/chp/tls/tls.key", "--ssl-cert=/etc/chp/tls/tls.crt"}
    assert options <= {*container["command"], *container.get("args", ())}
    assert [each["secret"]["secretName"] for each in proxy["spec"]["volumes"]] == [secret]
    assert proxy["metadata"]["annotations"]["secret.reloader.stakater.com/reload"] == secret


def test_node_ports_add_to_a_clusters_overlay():
    settings = settings_of(values_files("bare-metal", "ssh-nodeport"))
    assert settings.ssh.node_port
    assert settings.shared.enabled


def test_the_example_file_names_this_version():
    tags = re.findall(r"\d+\.\d+\.\d+", (VALUES / "site.example.yaml").read_text())
    assert set(tags) == {devpod_spawner.__version__}


def test_the_hub_image_is_built_for_the_chart_version_that_the_guide_installs():
    [base] = re.findall(r"k8s-hub:(\S+)", (ROOT / "images/hub/Dockerfile").read_text())
    assert set(re.findall(r"--version (\S+)", GUIDE)) == {base}


@needs_z2jh
@pytest.mark.parametrize(("files", "values"), INSTALLS)
def test_the_jupyterhub_chart_accepts_the_values(files, values):
    manifests = render(Z2JH_CHART, files, values)
    [hub] = one(manifests, "Deployment", "hub")["spec"]["template"]["spec"]["containers"]
    assert hub["image"] == f"registry.example.org/devpod-hub:{devpod_spawner.__version__}"


@needs_z2jh
def test_both_of_users_images_are_pulled_ahead_on_gpu_nodes():
    puller = one(render(Z2JH_CHART, values_files()), "DaemonSet")["spec"]["template"]["spec"]
    pulled = [container["image"] for container in puller["initContainers"]]
    user_image = merged(values_files())["singleuser"]["image"]
    assert pulled == ["{name}:{tag}".format(**user_image), settings_of(values_files()).ssh.image]
    assert {"nvidia.com/gpu", "amd.com/gpu"} <= {each["key"] for each in puller["tolerations"]}
