"""What several of a pod's processes share.

Most of it also runs on the user's Python, with the standard library alone. `http_port`, `limits`, `log_stream` and
`tickets` run only in the sshd image.
"""
