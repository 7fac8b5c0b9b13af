import re
import subprocess
import sys

import pytest
from kubespawner import KubeSpawner

from devpod_spawner import DevPodSpawner, configure
from devpod_spawner.hub.settings import SettingsError

GPU = {"nvidia.com/gpu": "1"}


def profile(**fields):
    return [{"display_name": "Big", **fields}]


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("DevPod.gpu_type", {}, "DevPod.gpu_type is not a setting. Did you mean gpu_types?"),
        ("DevPod.gpu_types", ["h100"], "DevPod.gpu_types must be a mapping"),
        ("DevPod.gpu_types", {"h100": {"count": [1]}}, "h100.count is not a setting. Did you mean counts?"),
        ("DevPod.gpu_types", {"h100": {"counts": [0]}}, "DevPod.gpu_types.h100.counts.0"),
        ("DevPod.gpu_types", {"H 100": {}}, "DevPod.gpu_types.H 100"),
        ("DevPod.gpu_types", {"h100": {"max_nodes": 2}}, "DevPod.gpu_types.h100: max_nodes needs"),
        ("DevPod.gpu_defaults", {"tolerations": [{"keys": "a"}]}, "tolerations.0.keys is not a setting"),
        ("DevPod.images", {"torch": {"title": "Torch"}}, "DevPod.images.torch.image must be set"),
        ("DevPod.volumes", {"data": {"size": "10 GB"}}, "DevPod.volumes.data.size"),
        ("DevPod.volumes", {"data": {"access_mode": "RWX"}}, "DevPod.volumes.data.access_mode"),
        ("DevPod.ssh", {}, "DevPod.ssh.image must be set"),
        ("DevPod.login_lifetime", "for ever", "DevPod.login_lifetime"),
        ("DevPod.banner", 5, "DevPod.banner must be text"),
        ("DevPod.db_url", "mysql://db/devpod", "DevPod.db_url names mysql"),
        ("JupyterHub.db_url", "sqlite:///:memory:", "JupyterHub.db_url is in memory"),
        ("JupyterHub.internal_ssl", True, "JupyterHub.internal_ssl"),
        ("JupyterHub.spawner_class", "simple", "JupyterHub.spawner_class"),
        (
            "JupyterHub.spawner_class",
            "jupyterhub.spawner.SimpleLocalProcessSpawner",
            "JupyterHub.spawner_class",
        ),
        ("JupyterHub.spawner_class", "no_such_module.Spawner", "JupyterHub.spawner_class"),
        (
            "JupyterHub.load_roles",
            [{"name": "server", "scopes": ["inherit"]}],
            "the server role) has inherit",
        ),
        ("Spawner.server_token_scopes", ["tokens!user"], "Spawner.server_token_scopes"),
        ("Spawner.server_token_scopes", ["custom:devpod:keys!user"], "Spawner.server_token_scopes"),
        ("Spawner.options_form", "<input>", "KubeSpawner.options_form"),
        ("DevPodSpawner.options_from_form", dict, "KubeSpawner.options_from_form"),
        ("KubeSpawner.enable_user_namespaces", True, "KubeSpawner.enable_user_namespaces"),
        ("KubeSpawner.services_enabled", True, "KubeSpawner.services_enabled"),
        ("KubeSpawner.storage_pvc_ensure", True, "KubeSpawner.storage_pvc_ensure"),
        ("KubeSpawner.volume_mounts", [{"mountPath": "/data/"}], "has /data, as does DevPod.volumes.data"),
        ("KubeSpawner.volume_mounts", {"a": {"mount_path": "/cache"}}, "DevPod.volumes.cache"),
        ("KubeSpawner.volume_mounts", [{"mountPath": "/opt/devpod"}], "volume_mounts has /opt/devpod"),
        ("DevPod.users_trust_one_another", False, "Set JupyterHub.subdomain_host to https://HOST"),
        ("DevPod.users_trust_one_another", "no", "DevPod.users_trust_one_another must be true or false"),
        ("KubeSpawner.profile_list", profile(profile_options={"gpu": {}}), "'Big' has an option named gpu"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(c, setting, value, named):
    section, name = setting.split(".")
    c[section][name] = value
    with pytest.raises(SettingsError, match=re.escape(named)):
        configure(c)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"extra_resource_limits": GPU}, "extra_resource_limits asks for nvidia.com/gpu"),
        ({"extra_resource_guarantees": GPU}, "extra_resource_guarantees asks for nvidia.com/gpu"),
        (
            {"profile_list": profile(kubespawner_override={"extra_resource_limits": GPU})},
            "'Big': extra_resource",
        ),
    ],
)
def test_gpus_in_kubespawners_settings_are_refused_unless_they_are_followed(c, settings, named):
    c.KubeSpawner.update(settings)
    c.DevPod.gpus_follow_profiles = False
    with pytest.raises(SettingsError, match=named):
        configure(c)


@pytest.mark.parametrize(
    ("settings", "follows"),
    [
        ({"profile_list": profile(kubespawner_override={"mem_limit": "3G"})}, None),
        ({"profile_list": profile(kubespawner_override={"extra_resource_limits": GPU})}, True),
        ({"profile_list": profile(allowed_groups=["staff"])}, True),
        ({"profile_list": lambda spawner: []}, True),
        ({"extra_resource_limits": GPU}, True),
        ({"group_overrides": {"a": {"groups": ["staff"], "spawner_override": {"profile_list": []}}}}, True),
        ({"group_overrides": {"a": {"spawner_override": {"extra_resource_limits": GPU}}}}, True),
    ],
)
def test_gpus_follow_profiles_where_those_may_have_decided_who_has_them(c, settings, follows):
    c.KubeSpawner.update(settings)
    configure(c)
    assert c.JupyterHub.tornado_settings["devpod"].settings.gpus_follow_profiles is follows


@pytest.mark.parametrize(("uid", "is_own"), [(1000, False), (lambda spawner: 6001, True)])
def test_ids_from_a_function_of_kubespawners_count_as_users_own(c, uid, is_own):
    c.KubeSpawner.uid = uid
    configure(c)
    assert c.JupyterHub.tornado_settings["devpod"].settings.accounts.set_elsewhere is is_own


def test_pods_on_their_nodes_network_are_refused(c):
    c.DevPod.accept_unenforced_network_policies = False
    c.KubeSpawner.extra_pod_config = {"hostNetwork": True}
    with pytest.raises(SettingsError, match="Remove hostNetwork"):
        configure(c)


@pytest.mark.parametrize(
    ("host", "guarded"), [("https://hub.example.org", True), ("http://hub.localhost", False)]
)
def test_subdomains_need_no_trust_and_over_https_keep_cookies_to_one_host(c, host, guarded):
    c.DevPod.users_trust_one_another = False
    c.JupyterHub.subdomain_host = host
    configure(c)
    assert c.JupyterHub.get("cookie_host_prefix_enabled", False) is guarded


def test_images_come_from_profiles_or_from_our_settings_but_not_both(c):
    c.DevPod.images = {"torch": "torch:1"}
    c.KubeSpawner.profile_list = profile(kubespawner_override={"image": "other:1"})
    with pytest.raises(SettingsError, match=r"'Big' sets image, as does DevPod\.images"):
        configure(c)


def test_a_second_call_is_refused(c):
    configure(c)
    with pytest.raises(SettingsError, match="called twice"):
        configure(c)


def test_a_bad_setting_stops_a_real_hub(tmp_path):
    config = "c.DevPod.ssh = {'imag': 'sshd'}\nimport devpod_spawner; devpod_spawner.configure(c)"
    (tmp_path / "jupyterhub_config.py").write_text(config)
    hub = subprocess.run((sys.executable, "-m", "jupyterhub"), cwd=tmp_path, capture_output=True, timeout=120)
    assert hub.returncode != 0
    assert b"DevPod.ssh.imag is not a setting. Did you mean image?" in hub.stderr


class OperatorsSpawner(DevPodSpawner):
    pass


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("kubespawner.KubeSpawner", DevPodSpawner),
        (KubeSpawner, DevPodSpawner),
        ("devpod", DevPodSpawner),
        ("devpod_spawner.DevPodSpawner", DevPodSpawner),
        (OperatorsSpawner, OperatorsSpawner),
    ],
)
def test_the_spawner_is_ours_or_a_subclass(c, given, used):
    c.JupyterHub.spawner_class = given
    configure(c)
    assert c.JupyterHub.spawner_class is used


def test_defaults_protect_running_work(c):
    c.Spawner.consecutive_failure_limit = 5
    configure(c)
    assert c.JupyterHub.cleanup_servers is False
    assert c.JupyterHub.allow_named_servers is True
    assert c.DevPodSpawner.consecutive_failure_limit == 0


def test_the_operators_choices_stay_even_when_appended(c):
    c.JupyterHub.default_url = "/hub/home"
    c.JupyterHub.allow_named_servers = False
    c.JupyterHub.load_roles.append({"name": "user", "scopes": ["self", "read:hub"]})
    c.JupyterHub.extra_handlers.append(("/theirs", object))
    c.JupyterHub.template_vars.update({"theirs": 1})
    configure(c)
    hub = c.JupyterHub
    assert (hub.default_url, hub.allow_named_servers) == ("/hub/home", False)
    assert hub.load_roles == [
        {"name": "user", "scopes": ["self", "read:hub", "custom:devpod:work!user", "custom:devpod:keys!user"]}
    ]
    assert hub.extra_handlers[0] == ("/theirs", object)
    assert hub.template_vars["theirs"] == 1


def test_null_from_helm_means_not_set(c):
    c.DevPod.gpu_defaults = {"runtime_class": None, "counts": None}
    c.DevPod.volumes = {"data": None, "cache": {"storage_class": None}}
    c.DevPod.images = None
    configure(c)
    settings = c.JupyterHub.tornado_settings["devpod"].settings
    assert settings.gpu_defaults.counts == [1, 2, 4, 8]
    assert list(settings.disks) == ["workspace", "data", "cache", "outputs"]
