"""An operator's backups. Both taking and restoring one rest on their rights in the cluster, through kubectl."""
