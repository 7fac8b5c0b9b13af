# Copy this file, and replace everything that says example. It holds a secret: keep it out of git.

proxy:
  https:
    enabled: true
    hosts: [hub.example.org]
    # A certificate for hub.example.org and *.hub.example.org. docs/install.md says how to get one.
    type: secret
    secret: {name: hub-tls}
  annotations:
    # The proxy reads its certificate only when it starts, so Reloader restarts it after a renewal.
    secret.reloader.stakater.com/reload: hub-tls

hub:
  image: {name: registry.example.org/devpod-hub, tag: 0.1.0}
  config:
    JupyterHub:
      public_url: https://hub.example.org
      # Each user's pods are at NAME.hub.example.org, where their pages cannot act as another user.
      subdomain_host: https://hub.example.org
    DevPodGitHubAuthenticator:
      client_id: example-client-id
      client_secret: example-client-secret
      oauth_callback_url: https://hub.example.org/hub/oauth_callback
      allowed_organizations: [example-org]
      admin_teams: ["example-org:example-admins"]
    DevPod:
      ssh: {image: "registry.example.org/devpod-sshd:0.1.0"}
      # Where users may have notices sent. See docs/notices.md, also for e-mail.
      # notify: {services: [slack]}

singleuser:
  image: {name: registry.example.org/devpod-pytorch, tag: 0.1.0}

prePuller:
  extraImages:
    sshd: {name: registry.example.org/devpod-sshd, tag: 0.1.0}
