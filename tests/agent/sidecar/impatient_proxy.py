"""A ProxyCommand around another, which hangs up as a load balancer does when no byte passes for a while."""

import os
import select
import subprocess
import sys

IDLE_SECONDS = 45

if __name__ == "__main__":
    inner = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    routes = {sys.stdin: inner.stdin, inner.stdout: sys.stdout.buffer}
    while ready := select.select(list(routes), [], [], IDLE_SECONDS)[0]:
        if not (data := os.read(ready[0].fileno(), 65536)):
            break
        routes[ready[0]].write(data)
        routes[ready[0]].flush()
    inner.kill()
