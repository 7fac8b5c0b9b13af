"""The hub, its proxy and the stand-in GitHub as pods."""

import base64
import secrets
from pathlib import Path
from typing import Any

from sandbox.external.state import Plan
from sandbox.github import defaults as github
from sandbox.layout import REPO
from sandbox.ports import Ports, url

Manifest = dict[str, Any]
PROXY_PORT = 8000
GITHUB_PORT = 8080
ROUTING_FILE = "/tmp/routing.json"
_HUB_PORT = 8081
_PROXY_API_PORT = 8001
_DEMO = {"app.kubernetes.io/name": "devpod-demo"}
_PROXY_TOKEN = {
    "name": "CONFIGPROXY_AUTH_TOKEN",
    "valueFrom": {"secretKeyRef": {"name": "proxy-token", "key": "token"}},
}


def namespace(name: str) -> Manifest:
    labels = {"pod-security.kubernetes.io/enforce": "restricted", **_DEMO}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def shared() -> list[Manifest]:
    """What the hub and the proxy need, and what outlives them."""
    # Whoever reaches the stand-in can sign in as anyone. Port forwarding does not pass through policies.
    only_this_namespace = {
        "podSelector": {"matchLabels": _DEMO},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {}}]}],
    }
    return [
        _object("ServiceAccount", "default"),  # pods are refused until its controller has made it
        _claim("hub"),
        _secret("proxy-token", {"token": secrets.token_hex().encode()}),
        _service("hub", _HUB_PORT),
        _service("proxy", PROXY_PORT, _PROXY_API_PORT),
        _object("NetworkPolicy", "devpod-demo", spec=only_this_namespace, apiVersion="networking.k8s.io/v1"),
    ]


def stand_in_github(python_image: str) -> list[Manifest]:
    command = [
        "python3",
        "-m",
        "github",
        "--bind=0.0.0.0",
        f"--port={GITHUB_PORT}",
        "--state=/data/state.json",
    ]
    pod = _pod("github", python_image, GITHUB_PORT, command=command, workingDir="/config")
    source = {file.name: file.read_bytes() for file in (REPO / "sandbox/github").glob("*.py")}
    return [
        _claim("github"),
        _secret("github", source),
        _service("github", GITHUB_PORT),
        _with_data_and_files(pod, "/config/github"),
    ]


def proxy(plan: Plan) -> Manifest:
    command = [
        *("configurable-http-proxy", "--ip=", f"--port={PROXY_PORT}"),
        *("--api-ip=", f"--api-port={_PROXY_API_PORT}"),
        f"--error-target=http://hub:{_HUB_PORT}{plan.routing.base_url}hub/error",
        *(["--host-routing"] if plan.routing.by_host else []),
    ]
    return _pod("proxy", plan.images["proxy"], PROXY_PORT, command=command, env=[_PROXY_TOKEN])


def hub(plan: Plan, namespace: str) -> list[Manifest]:
    files = {
        "demo.py": (REPO / "sandbox/hub_config/demo.py").read_bytes(),
        "cluster.py": plan.cluster_config.encode(),
        "set.py": Path(plan.config_file).read_bytes() if plan.config_file else b"",
        "report_routing.py": (REPO / "sandbox/hub_config/report_routing.py").read_bytes(),
    }
    ports = Ports.starting_at(plan.port)
    variables = {
        "DEVPOD_CONFIG_FILES": ":".join(f"/config/{name}" for name in files),
        "DEVPOD_GITHUB_ADMIN_TEAM": github.ADMIN_TEAM,
        "DEVPOD_GITHUB_ORG": github.ORGANIZATION,
        "DEVPOD_HUB_API_URL": f"http://:{_HUB_PORT}",
        "DEVPOD_HUB_BIND_URL": url(ports.hub),
        "DEVPOD_HUB_CONNECT_URL": f"http://hub:{_HUB_PORT}",
        "DEVPOD_HUB_DATA": "/data/hub",
        "DEVPOD_NAMESPACE": namespace,
        "DEVPOD_PROXY_API_URL": f"http://proxy:{_PROXY_API_PORT}",
        "DEVPOD_SANDBOX_ROUTING_FILE": ROUTING_FILE,
        "DEVPOD_SSHD_IMAGE": plan.images["sshd"],
        "DEVPOD_USER_IMAGE": plan.images["pytorch"],
        "GITHUB_BROWSER_URL": url(ports.github),
        "GITHUB_CLIENT_ID": github.CLIENT_ID,
        "GITHUB_CLIENT_SECRET": github.CLIENT_SECRET,
        "GITHUB_URL": f"http://github:{GITHUB_PORT}",
    }
    env = [_PROXY_TOKEN, *({"name": name, "value": value} for name, value in variables.items())]
    # The shell stays process 1 and ignores SIGTERM, so deleting the pod kills the hub as a crash would.
    command = ["sh", "-c", "mkdir -p hub && jupyterhub --config=/config/jupyterhub_config.py; exit $?"]
    pod = _pod("hub", plan.images["hub"], _HUB_PORT, command=command, env=env, workingDir="/data")
    pod["spec"] |= {"serviceAccountName": "hub", "automountServiceAccountToken": True}
    files["jupyterhub_config.py"] = (REPO / "jupyterhub_config.py").read_bytes()
    return [_secret("hub", files), _with_data_and_files(pod, "/config")]


def _object(kind: str, name: str, **fields: object) -> Manifest:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": _labels(name)}, **fields}


def _labels(component: str) -> dict[str, str]:
    """A pod's labels. The companion chart's policies know the hub and the proxy by `component`."""
    return {**_DEMO, "component": component}


def _claim(name: str) -> Manifest:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return _object("PersistentVolumeClaim", name, spec=spec)


def _secret(name: str, files: dict[str, bytes]) -> Manifest:
    return _object(
        "Secret", name, data={key: base64.b64encode(value).decode() for key, value in files.items()}
    )


def _service(name: str, *ports: int) -> Manifest:
    named = [{"name": f"port-{port}", "port": port} for port in ports]
    return _object(
        "Service", name, spec={"selector": _labels(name), "ports": named, "publishNotReadyAddresses": True}
    )


def _pod(name: str, image: str, port: int, **fields: object) -> Manifest:
    container = {
        "name": name,
        "image": image,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **fields,
    }
    spec = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "runAsGroup": 1000,
            "fsGroup": 1000,
            # Or each mount would open the cookie secret to the group, and the hub would refuse it.
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return _object("Pod", name, spec=spec)


def _with_data_and_files(pod: Manifest, files_at: str) -> Manifest:
    """Mount the claim and the Secret that have the pod's name."""
    name, spec = pod["metadata"]["name"], pod["spec"]
    spec["volumes"] = [
        {"name": "data", "persistentVolumeClaim": {"claimName": name}},
        {"name": "files", "secret": {"secretName": name}},
    ]
    spec["containers"][0]["volumeMounts"] = [
        {"name": "data", "mountPath": "/data"},
        {"name": "files", "mountPath": files_at},
    ]
    return pod
