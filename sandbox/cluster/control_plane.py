"""etcd, the API server, the controllers, the scheduler and DNS."""

import ssl
import urllib.request
from pathlib import Path

import yaml

from sandbox.cluster.network import HOST_ADDRESS, SERVICE_RANGE
from sandbox.kubectl import NAMESPACE, write_kubeconfig
from sandbox.layout import Layout
from sandbox.ports import LOOPBACK
from sandbox.process import run, wait_for
from sandbox.programs import Programs


def pki(layout: Layout) -> Path:
    return layout.control_plane / "pki"


def internal_kubeconfig(layout: Layout) -> Path:
    """The administrator's kubeconfig, with the address that nodes reach too."""
    return layout.control_plane / "kubeconfig"


class ControlPlane:
    """Starts the control plane's programs, with their certificates."""

    def __init__(self, layout: Layout, programs: Programs, port: int) -> None:
        self._layout = layout
        self._programs = programs
        self._port = port
        self._folder = layout.control_plane
        self._pki = pki(layout)

    def start_bare(self) -> None:
        """Start only etcd and the API server, so that objects are stored and nothing acts on them."""
        self._folder.mkdir(exist_ok=True)
        # Without news from etcd, the API server times out watches that ask for the newest state.
        news = "--experimental-watch-progress-notify-interval=1s"
        carefree = ["--unsafe-no-fsync"] if self._layout.is_temporary else []
        self._programs.start("etcd", "etcd", f"--data-dir={self._folder / 'etcd'}", news, *carefree)
        self._write_credentials()
        self.start_api_server()

    def start(self) -> None:
        self.start_bare()
        kubeconfig = internal_kubeconfig(self._layout)
        common = (f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0")
        self._programs.start(
            "controllers",
            *("kube-controller-manager", *common, f"--root-ca-file={self._pki / 'ca.crt'}"),
            f"--service-account-private-key-file={self._pki / 'sa.key'}",
            *("--node-monitor-grace-period=20s", "--node-monitor-period=2s"),  # tests lose nodes
            f"--flex-volume-plugin-dir={self._folder / 'plugins'}",  # or it makes one under /usr
        )
        self._programs.start("scheduler", "kube-scheduler", *common)
        corefile = self._folder / "Corefile"
        corefile.write_text(
            f".:53 {{\n bind {HOST_ADDRESS}\n kubernetes cluster.local in-addr.arpa {{\n"
            f"  kubeconfig {kubeconfig} sandbox\n }}\n}}\n"
        )
        self._programs.start("dns", "coredns", "-conf", corefile)

    def start_api_server(self) -> None:
        options = {
            "advertise-address": HOST_ADDRESS,
            "secure-port": self._port,
            "etcd-servers": f"http://{LOOPBACK}:2379",
            "allow-privileged": "true",
            "authorization-mode": "Node,RBAC",
            "enable-priority-and-fairness": "false",  # it costs every request, and there is no crowd
            "service-cluster-ip-range": SERVICE_RANGE,
            "client-ca-file": self._pki / "ca.crt",
            "tls-cert-file": self._pki / "apiserver.crt",
            "tls-private-key-file": self._pki / "apiserver.key",
            "kubelet-client-certificate": self._pki / "apiserver-kubelet-client.crt",
            "kubelet-client-key": self._pki / "apiserver-kubelet-client.key",
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._pki / "sa.pub",
            "service-account-signing-key-file": self._pki / "sa.key",
        }
        self._programs.start("api-server", "kube-apiserver", *(f"--{k}={v}" for k, v in options.items()))
        trust = ssl.create_default_context(cafile=self._pki / "ca.crt")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # asks for extensions that kubeadm leaves out

        def ready() -> bool:
            try:
                with urllib.request.urlopen(
                    f"https://{LOOPBACK}:{self._port}/readyz", timeout=5, context=trust
                ):
                    return True
            except OSError:
                return False

        wait_for(ready, f"the API server (see {self._layout.log('api-server')})", interval=0.2)

    def stop_api_server(self) -> None:
        self._programs.kill("api-server")

    def _write_credentials(self) -> None:
        issued = self._folder / "super-admin.conf"
        if not issued.exists():
            self._issue_certificates()
        admin = yaml.safe_load(issued.read_text())
        cluster, user = admin["clusters"][0]["cluster"], admin["users"][0]["user"]
        for path, host in (
            (internal_kubeconfig(self._layout), HOST_ADDRESS),
            (self._layout.kubeconfig, LOOPBACK),
        ):
            write_kubeconfig(path, {**cluster, "server": f"https://{host}:{self._port}"}, user, NAMESPACE)

    def _issue_certificates(self) -> None:
        version = "kubeadm.k8s.io/v1beta4"
        init = {
            "apiVersion": version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": HOST_ADDRESS},
            "nodeRegistration": {"name": "control", "criSocket": "unix:///none"},
        }
        cluster = {
            "apiVersion": version,
            "kind": "ClusterConfiguration",
            "apiServer": {"certSANs": [LOOPBACK]},
            "certificatesDir": str(self._pki),
            "certificateValidityPeriod": "87600h",
            "encryptionAlgorithm": "ECDSA-P256",
            "kubernetesVersion": run("kubeadm", "version", "--output=short").strip().split("-")[0],
            "networking": {"serviceSubnet": SERVICE_RANGE},
        }
        config = self._folder / "kubeadm.yaml"
        config.write_text(yaml.safe_dump_all([init, cluster]))
        phase = ("kubeadm", "init", "phase")
        run(*phase, "certs", "all", f"--config={config}")
        run(*phase, "kubeconfig", "super-admin", f"--config={config}", f"--kubeconfig-dir={self._folder}")
