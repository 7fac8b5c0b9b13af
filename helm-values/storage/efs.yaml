# Values for aws-efs-csi-driver: the class efs-sc, whose disks are folders on one EFS file system.
# Set storageClasses[0].parameters.fileSystemId. See docs/clusters.md.
# The file system's mount targets must admit the nodes on port 2049. If it has a policy, the driver's role
# needs ClientMount, ClientWrite and ClientRootAccess there.

controller:
  # Otherwise a removed disk's files stay on EFS, where nobody sees them, and are billed for ever.
  deleteAccessPointRootDir: true

storageClasses:
  - name: efs-sc
    reclaimPolicy: Delete
    volumeBindingMode: Immediate
    parameters:
      provisioningMode: efs-ap
      directoryPerms: "750"
      # EFS gives every file these ids, whoever writes it. git and ssh refuse files of another owner.
      uid: "1000"
      gid: "100"
