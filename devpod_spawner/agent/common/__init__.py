"""What several of a pod's processes share: paths, files, sockets and the hub's messages."""
