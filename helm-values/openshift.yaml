# Red Hat OpenShift 4.16 or later, with OpenShift Data Foundation and a load balancer such as MetalLB.
# See docs/platforms.md#openshift, and docs/status.md for what has been run.
# The companion chart sees OpenShift by itself, and lets the namespace's pods run as uid 1000.

hub:
  config:
    DevPod:
      volumes:
        workspace: &cephfs {storage_class: ocs-storagecluster-cephfs, access_mode: ReadWriteMany}
        data: *cephfs
        cache: *cephfs
        outputs: *cephfs
      # One more volume of that class, at /shared. See docs/shared-storage.md.
      shared: {enabled: true}
  networkPolicy:
    # Helm replaces lists whole, so base.yaml's rules come again.
    egress:
      - ports: [{port: 443}, {port: 6443}]
      - &to-agents
        to:
          - podSelector:
              matchExpressions: [{key: devpod-spawner.io/kind, operator: Exists}]
        ports: [{port: 2223}]
      # Policies see the port of the DNS pods, which is not their Service's 53.
      - &to-dns
        to:
          - namespaceSelector:
              matchLabels: {kubernetes.io/metadata.name: openshift-dns}
        ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]

proxy:
  chp:
    networkPolicy:
      egress: [*to-agents, *to-dns]
