"""Making, changing and copying disks, and the pods that serve their files."""
