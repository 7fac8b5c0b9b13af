"""Runs the stand-in for GitHub as a program."""

import argparse
import os
from pathlib import Path

from .defaults import CLIENT_ID, CLIENT_SECRET
from .server import Server
from .state import State

parser = argparse.ArgumentParser(
    description="A stand-in for GitHub.",
    epilog="GITHUB_CLIENT_ID and GITHUB_CLIENT_SECRET in the environment replace those of its one OAuth app.",
)
parser.add_argument("--bind", default="127.0.0.1", help="the address to listen on")
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--state", type=Path, help="a file that keeps accounts and tokens")
options = parser.parse_args()
client = os.environ.get("GITHUB_CLIENT_ID", CLIENT_ID), os.environ.get("GITHUB_CLIENT_SECRET", CLIENT_SECRET)
Server((options.bind, options.port), State(options.state, *client)).serve_forever()
