"""Connections to the hub and to pods: HTTP, TLS, proxies and WebSockets."""
