"""The sshd sidecar: it listens, checks and limits. Sessions run in the user's container."""

import os
import resource
import signal
import socket

from devpod_spawner.agent.common.http_port import Exchange, HttpPort
from devpod_spawner.agent.common.report import STOP_SIGNALS, log
from devpod_spawner.agent.common.sockets import AGENT_PORT, PLAIN_PORT, listen_everywhere, serve_in_background
from devpod_spawner.agent.common.tickets import TicketChecker
from devpod_spawner.agent.job.killed_job import finish_killed_job
from devpod_spawner.agent.jupyter.bundled import offer_bundled_jupyter
from devpod_spawner.agent.sidecar.activity_endpoints import ActivityEndpoints
from devpod_spawner.agent.sidecar.guests import Guests
from devpod_spawner.agent.sidecar.job_endpoints import JobEndpoints
from devpod_spawner.agent.sidecar.outlasting import outlast_users_container
from devpod_spawner.agent.sidecar.plain_port import PlainPort, serve_attached_pod, serve_other_ranks
from devpod_spawner.agent.sidecar.shared_ports import SharedPorts
from devpod_spawner.agent.sidecar.websocket_ssh import WebSocketSsh


def run_sidecar() -> int:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    offer_bundled_jupyter()
    tickets = TicketChecker.of_this_pod()
    ssh = WebSocketSsh(tickets)
    activity = ActivityEndpoints(tickets)
    guests = Guests(tickets)
    shared_ports = SharedPorts(tickets, guests)
    job = JobEndpoints(tickets) if "DEVPOD_JOB_ID" in os.environ else None

    def route(exchange: Exchange) -> None:
        # First, so that no path at a shared port's address leads to anything else.
        if shares := shared_ports.addressed_by(exchange):
            shared_ports.serve(exchange, shares)
        elif exchange.operation == ["guests"]:
            guests.serve(exchange)
        elif exchange.operation in (["activity"], ["notice"], ["programs"]):
            activity.serve(exchange)
        elif job and exchange.operation:
            job.serve(exchange)
        else:
            ssh.serve(exchange)

    serve_in_background(_listen_plain(os.environ.get("DEVPOD_SSH_BIND", "127.0.0.1")), PlainPort().serve)
    serve_in_background(listen_everywhere(AGENT_PORT), HttpPort(route).serve)
    serve_other_ranks()
    serve_attached_pod()
    log("ready")
    if job:
        signal.sigwait(STOP_SIGNALS)
        finish_killed_job(os.environ, job.print_tail)
        return 0
    code = outlast_users_container()
    ssh.let_finish()
    return code


def _listen_plain(address: str) -> socket.socket:
    if address == "0.0.0.0":
        return listen_everywhere(PLAIN_PORT)
    return socket.create_server((address, PLAIN_PORT), backlog=socket.SOMAXCONN)
