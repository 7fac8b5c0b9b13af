#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  cat <<USAGE
Join this Ubuntu machine to the cluster that first-node.sh made. It is safe to run again.

  --server ADDRESS    the first node's --address
  --address ADDRESS   this machine's, within the first node's --network
  --token-file FILE   holds what 'sudo k3s token create' prints on the first node
  --dry-run           print each command and file, and change nothing
USAGE
}

readonly TOKEN_FILE=/etc/rancher/k3s/join-token

read_options 'server address token-file' '' "$@"
need server "$IPV4" "the first node's IPv4 address"
need address "$IPV4" "this machine's IPv4 address"
[[ ${option[server]} != "${option[address]}" ]] || fail "--address is this machine's, and --server the first node's." 2
# Only the long form of a token lets the worker tell the first node from an impostor.
token=$(read_secret token-file 'K10[0-9a-f]{64}::[A-Za-z0-9.:_-]+' "a token that begins with K10")
check_machine k3s

step "The NFS client"
install_packages ca-certificates curl nfs-common

step "Kubernetes. The GPU Operator then installs the driver by itself"
write_file "$TOKEN_FILE" 600 <<<"$token"
install_k3s agent k3s-agent <<YAML
server: https://${option[server]}:6443
token-file: $TOKEN_FILE
node-ip: ${option[address]}
YAML

step "Next, on the first node: sudo k3s kubectl get nodes -L nvidia.com/gpu.product"
