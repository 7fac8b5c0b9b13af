"""Reaching pods with OpenSSH: keys, config, tickets, forwarding and editors."""
