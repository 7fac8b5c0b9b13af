# For the JupyterHub chart, after base.yaml: lets Prometheus read the hub. See docs/monitoring.md.
# If your Prometheus is not in the namespace `monitoring`, change that name below in a copy.

hub:
  services:
    # The chart makes a token for it, in the Secret `hub`.
    prometheus: {}
  loadRoles:
    prometheus:
      description: Reads the hub's metrics, and whose each pod is
      scopes: ["read:metrics", "list:users"]
      services: [prometheus]
  networkPolicy:
    ingress:
      - from:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: monitoring}
            podSelector:
              matchLabels: {app.kubernetes.io/name: prometheus}
        ports: [{port: 8081}]
