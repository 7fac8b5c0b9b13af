"""What moves files: staging, disk copies and the files pod. It runs on the sshd image's Python."""
