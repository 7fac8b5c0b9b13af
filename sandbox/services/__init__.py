"""Servers that tests run beside the cluster: databases, fronts, NFS, Prometheus and a GPU exporter."""
