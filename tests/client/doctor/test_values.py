"""`devpodctl doctor --values`, which reads z2jh's Helm values before a move."""

import json
from pathlib import Path

import pytest
import yaml

from devpod_spawner.client.doctor.moving import hub_checks
from devpod_spawner.client.doctor.moving.move import BASE
from devpod_spawner.client.doctor.moving.values import merge
from devpod_spawner.hub.auth import scopes
from devpod_spawner.hub.config import operator_config
from tests.client.scripted import ctl

REPO = Path(__file__).parents[3]
LARGE_HUB, BASE_FILE = REPO / "tests/z2jh/large_hub.yaml", REPO / "helm-values/base.yaml"
SECRET = "never-print-this"
# A hub with nothing to mend.
READY = {
    "hub": {
        "config": {
            "JupyterHub": {"authenticator_class": "github", "subdomain_host": "https://hub.example.org"}
        }
    }
}


def findings(*files, code):
    paths = []
    for number, file in enumerate(files):
        paths.append(file if isinstance(file, Path) else Path(f"{number}.yaml"))
        if not isinstance(file, Path):
            paths[-1].write_bytes(file if isinstance(file, bytes) else yaml.dump(file).encode())
    return json.loads(ctl("doctor", "--values", *map(str, paths), "--json", code=code).stdout)


def reasons(*files, status="fault", code=1):
    return {each["reason"] for each in findings(*files, code=code) if each["status"] == status}


def test_a_large_hubs_faults_are_listed_until_site_yaml_mends_them():
    assert reasons(LARGE_HUB) == reasons(LARGE_HUB, BASE_FILE)
    assert reasons(LARGE_HUB) == {"authenticator_replaced", "one_origin", "list_replaced"}
    assert SECRET not in json.dumps(findings(LARGE_HUB, code=1))
    hub = {"authenticator_class": "generic-oauth", "subdomain_host": "https://hub.example.org"}
    site = {
        "hub": {"config": {"JupyterHub": hub}, "networkPolicy": {"egress": [{"ports": [{"port": 5432}]}]}}
    }
    told = [each["message"] for each in findings(LARGE_HUB, BASE_FILE, site, code=0)]
    assert "Each user's folder people/{username} of the claim homes becomes their workspace." in told


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ("hub: {extraConfig: {zzz: pass}}", "runs_too_late"),
        ("hub: {extraConfig: {a: c.JupyterHub.spawner_class = Mine}}", "own_spawner"),
        ("hub: {extraConfig: {a: c.KubeSpawner.options_form = form}}", "unsupported"),
        ("hub: {config: {KubeSpawner: {enable_user_namespaces: true}}}", "unsupported"),
        ("hub: {loadRoles: {server: {scopes: [self]}}}", "wide_server_role"),
        ("hub: {db: {type: mysql}}", "database"),
        ("proxy: {https: {enabled: true}}", "no_wildcard"),
        ("ingress: {enabled: true, hosts: [hub.example.org]}", "no_wildcard"),
        ("singleuser: {storage: {extraVolumeMounts: [{name: a, mountPath: /data/}]}}", "path_taken"),
        ("singleuser: {storage: {dynamic: {pvcNameTemplate: all}}}", "one_home"),
        (
            "singleuser: {storage: {type: none, extraVolumeMounts: [{mountPath: /home/jovyan}]}}",
            "home_not_taken",
        ),
        ("singleuser: {profileList: [{display_name: A, profile_options: {gpu: {}}}]}", "option_name_taken"),
        ("singleuser: {extraPodConfig: {hostNetwork: true}}", "host_network"),
    ],
)
def test_what_would_break_is_a_fault(values, reason):
    assert reasons(READY, values.encode()) == {reason}


def test_files_merge_as_in_helm_and_a_wrapper_charts_values_are_found():
    mounts = {"a": {"mountPath": "/data"}}
    taken = {"singleuser": {"storage": {"extraVolumeMounts": mounts}}}
    nulled = {"singleuser": {"storage": {"extraVolumeMounts": {"a": None}}}}
    assert reasons(READY, taken, nulled, code=0) == set()
    assert reasons({"jupyterhub": READY}, nulled, {"basehub": {"jupyterhub": taken}}) == {"path_taken"}
    assert merge({"a": [1], "b": {"c": 1}}, {"a": [2], "b": {"d": 2}}) == {"a": [2], "b": {"c": 1, "d": 2}}


def test_a_file_as_people_save_it_gives_the_same_findings():
    text = LARGE_HUB.read_text()
    for saved in (
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        f"USER-SUPPLIED VALUES:\n{text}custom: {{since: 2026-02-30, key: !vault x}}\n".encode(),
        text.replace("singleuser:", "---\nsingleuser:").encode(),
        json.dumps(yaml.safe_load(text), indent="\t").encode(),
    ):
        assert findings(saved, code=1) == findings(LARGE_HUB, code=1)


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (f"hub:\n  password: *{SECRET}\n", "line 2"),
        (f"hub:\n  password: !!int {SECRET}\n", "suit its tag"),
        (f'hub:\n  password: "\\q{SECRET}"\n', "line 2"),
        ("hub:\n\tconfig: {}\n", "not tabs"),
        ("hub:\n  a:\xa01\n  b: 2\n", "line 2: This is not valid YAML. Replace its no-break space"),
        ("hub: &a {b: *a}\n", "too deep"),
        (SECRET, "not a mapping"),
        (f"hub: {SECRET}\n", "hub must be a mapping"),
        ("singleUser: {}\n", "no section 'singleUser'"),
        ("sops: {}\n", "encrypted"),
        ("replicas: 1\n", "no values for the JupyterHub chart"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_no_secret(content, told):
    Path("values.yaml").write_text(content)
    result = ctl("doctor", "--values", "values.yaml", code=1)
    assert told in result.stderr
    assert SECRET not in result.stderr + result.stdout


def test_the_doctor_knows_base_yaml_and_what_the_hub_refuses():
    def agrees(known, real):
        if isinstance(known, dict):
            return all(key in real and agrees(each, real[key]) for key, each in known.items())
        return isinstance(real, list) if isinstance(known, list) else known == real

    assert agrees(BASE, yaml.safe_load(BASE_FILE.read_text()))
    assert set(hub_checks.UNSUPPORTED) == set(operator_config.UNSUPPORTED)
    assert set(scopes._TOO_MUCH_FOR_A_POD) == hub_checks.TOO_MUCH_FOR_A_POD
