"""The stand-in's organization, admin team and OAuth app."""

ORGANIZATION = "example-lab"
ADMIN_TEAM = f"{ORGANIZATION}:admins"
CLIENT_ID = "devpod-sandbox"
CLIENT_SECRET = "stand-in-client-secret"
