# Amazon EKS. The cluster needs the EBS and EFS CSI drivers, the storage class efs-sc from
# storage/efs.yaml, the AWS Load Balancer Controller, and Calico or Cilium to enforce NetworkPolicies.
# The load balancer needs public subnets tagged kubernetes.io/role/elb=1. It has a name, so HOST and *.HOST
# are CNAME or alias records.
# The VPC CNI's own enforcement does not cover pods that have no owner, as dev pods have none.
# GPU types are found from the labels of Karpenter or of NVIDIA's GPU Feature Discovery.
# docs/clusters.md has the steps and the cost.

hub:
  db:
    pvc:
      # SQLite needs a block device, and EKS marks no class as the default.
      storageClassName: gp2
  config:
    DevPod:
      volumes:
        workspace: &efs {storage_class: efs-sc, access_mode: ReadWriteMany}
        data: *efs
        cache: *efs
        outputs: *efs
      # One more volume of that class, at /shared. See docs/shared-storage.md.
      shared: {enabled: true}
      # EFS has no VolumeSnapshots.
      storage: {snapshot_method: copy}

proxy:
  service:
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-type: external
      service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
      service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
