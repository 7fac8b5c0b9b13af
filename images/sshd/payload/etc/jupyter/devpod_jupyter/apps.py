"""Making web apps in the pod work behind jupyter-server-proxy, at /proxy/PORT/."""

import importlib.util
import os

from .lab import page_config


def load(server):
    if not importlib.util.find_spec("jupyter_server_proxy"):
        return
    page_config(server)["devpodHasProxy"] = True
    # For `%tensorboard`, in the kernels of this server alone: an editor reaches the port by itself.
    os.environ.setdefault("TENSORBOARD_PROXY_URL", f"{server.base_url}proxy/%PORT%/")
    _patch_proxy_for_gradio(server.log)


def _patch_proxy_for_gradio(log):
    """Tell Gradio its address. It reads no header for a prefix, and would send its page's requests to the hub's root.

    This is a patch, because jupyter-server-proxy has no setting for the headers of /proxy/PORT/.
    """
    from jupyter_server_proxy.handlers import ProxyHandler

    if not hasattr(ProxyHandler, "_build_proxy_request"):
        log.warning(
            "jupyter-server-proxy has no ProxyHandler._build_proxy_request, so Gradio needs its root_path"
        )
        return
    build_request = ProxyHandler._build_proxy_request

    def build_with_address(self, *arguments, **options):
        request = build_request(self, *arguments, **options)
        if prefix := request.headers.get("X-Forwarded-Context"):
            # Gradio prefers this header to its own. Host says the same from here on.
            host = request.headers.pop("X-Forwarded-Host", self.request.host).partition(",")[0]
            request.headers["Host"] = host
            request.headers["X-Gradio-Server"] = f"{self.request.protocol}://{host}{prefix}"
        return request

    ProxyHandler._build_proxy_request = build_with_address
