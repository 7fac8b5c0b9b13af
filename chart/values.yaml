# The defaults fit the JupyterHub chart, installed in the same namespace.

# The ServiceAccount that the hub runs as. The JupyterHub chart's fullnameOverride changes its name.
serviceAccount:
  name: hub
  create: false

networkPolicy:
  # Without them no work starts, unless you set DevPod.accept_unenforced_network_policies. Then turn off the
  # JupyterHub chart's singleuser.networkPolicy too, or it blocks SSH and the internet.
  enabled: true
  # Labels that pick out the hub's pod and the proxy's pod.
  hubLabels:
    component: hub
  proxyLabels:
    component: proxy
  # Opens the plain SSH port of dev pods, for DevPod.ssh.node_port.
  # helm-values/ssh-nodeport.yaml does the same through the JupyterHub chart.
  sshNodePort: false
  # Public ranges that users' pods must not reach, such as a cluster's own IPv6 prefix.
  # Private and link-local ranges, with the clouds' metadata services, are always closed.
  closedRanges: []
  # More egress rules for dev pods and jobs, such as an S3 server or a NAS on a private address.
  egress: []

# Has cert-manager get a certificate for the hub and users' subdomains. See docs/install.md.
certificate:
  # The hub's host name. Without it, no certificate is asked for.
  host: ""
  # An issuer that can sign a wildcard, which for Let's Encrypt takes a DNS-01 solver.
  issuer: ""
  issuerKind: ClusterIssuer
  secretName: hub-tls

# Runs `devpodctl admin backup` on a schedule. See docs/operations.md.
backup:
  # As for cron, in UTC, such as "17 3 * * *". Without it, no backup is taken.
  schedule: ""
  # The hub's image.
  image: ""
  imagePullSecrets: []
  # Where the files go, as for a pod: {nfs: {server: …, path: …}} or {persistentVolumeClaim: {claimName: …}}.
  # They hold everyone's secrets. Choose storage that outlasts the namespace, and that no user can mount.
  volume: {}
  # How many backups stay there.
  keep: 14
  # The hub's address inside the cluster, with the JupyterHub chart's hub.baseUrl.
  hubUrl: http://hub:8081/
  # Who owns the files. On OpenShift, null.
  user: 1000

# For the Prometheus Operator and Grafana's sidecar. See docs/monitoring.md.
monitoring:
  enabled: false
  # For a Prometheus that picks its ServiceMonitors and rules by label.
  labels: {}
  # The JupyterHub chart's hub.baseUrl.
  baseUrl: /
  # Where the JupyterHub chart keeps the token of the service `prometheus`.
  token:
    name: hub
    key: hub.services.prometheus.apiToken
  # One copy of each serves all hubs of a cluster, so turn them off for a second hub.
  rules: true
  dashboard: true
