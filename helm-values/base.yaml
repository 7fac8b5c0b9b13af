# Values for the JupyterHub chart (Zero to JupyterHub) 4.4. Pass this file first, then an overlay
# for your cluster, then your copy of site.example.yaml. See docs/install.md.

hub:
  config:
    JupyterHub:
      authenticator_class: devpod-github
  extraConfig:
    # Entries run in the order of their keys, and this one must be the last.
    zz-devpod: |
      import devpod_spawner
      devpod_spawner.configure(c)
  allowNamedServers: true
  # The chart's default ends the hub after five failed starts in a row, as when all GPUs are taken.
  consecutiveFailureLimit: 0
  networkPolicy:
    # Helm replaces a list whole, so keep these rules, and the proxy's, if you set your own.
    egress:
      # The Kubernetes API. The chart allows it by address range, which Cilium does not match to it.
      - ports: [{port: 443}, {port: 6443}]
      # Jobs' logs. The companion chart opens the pods' side.
      - &to-agents
        to:
          - podSelector:
              matchExpressions: [{key: devpod-spawner.io/kind, operator: Exists}]
        ports: [{port: 2223}]

proxy:
  chp:
    networkPolicy:
      egress:
        # SSH and file transfers.
        - *to-agents

singleuser:
  # `storage` stays as it is: the home that it describes becomes the workspace of DevPod.volumes.
  # A pod without GPUs. One with GPUs gets its share of the node.
  cpu:
    guarantee: 0.5
  memory:
    guarantee: 2G
    limit: 8G
  # Time for a new GPU node and a large image. A start that cannot work fails long before this.
  startTimeout: 3600
  cloudMetadata:
    # This needs a privileged container. The companion chart's NetworkPolicies do the same job, and the hub
    # starts no work unless they are enforced. See docs/security.md#the-clouds-metadata-service.
    blockWithIptables: false
  networkPolicy:
    egressAllowRules:
      # The companion chart opens the internet instead. This rule closes only one metadata address.
      nonPrivateIPs: false

# DevPod.idle takes its place: the chart's culler sees neither GPU load nor SSH, so it would stop running work.
cull:
  enabled: false

scheduling:
  # The hub chooses nodes itself, and the cluster's own scheduler binds the pods.
  userScheduler:
    enabled: false

prePuller:
  # Nodes pull the images in the background: a CUDA image can outlast helm's timeout.
  # To have those of DevPod.images pulled too, list them under extraImages.
  hook:
    enabled: false
  extraTolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
