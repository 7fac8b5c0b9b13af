"""Making web apps in the pod work behind jupyter-server-proxy, at /proxy/PORT/."""

import importlib.util
import os


def has_proxy():
    return importlib.util.find_spec("jupyter_server_proxy") is not None


def adapt_proxy(base_url):
    if not has_proxy():
        return
    from jupyter_server_proxy.handlers import ProxyHandler

    # For `%tensorboard`, in the kernels of this server alone: an editor reaches the port by itself.
    os.environ.setdefault("TENSORBOARD_PROXY_URL", f"{base_url}proxy/%PORT%/")
    build_request = ProxyHandler._build_proxy_request

    def build_with_address(self, *arguments, **options):
        """Gradio reads no header for a prefix, and would send its page's requests to the hub's root."""
        request = build_request(self, *arguments, **options)
        if prefix := request.headers.get("X-Forwarded-Context"):
            # Gradio prefers this header to its own. Host says the same from here on.
            host = request.headers.pop("X-Forwarded-Host", self.request.host).partition(",")[0]
            request.headers["Host"] = host
            request.headers["X-Gradio-Server"] = f"{self.request.protocol}://{host}{prefix}"
        return request

    ProxyHandler._build_proxy_request = build_with_address
