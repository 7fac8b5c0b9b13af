#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  cat <<USAGE
Make this Ubuntu machine the first node: k3s, NFS, the GPU Operator and the hub. It is safe to run again.

  --address ADDRESS          this machine's IPv4 address, at which the workers reach it
  --network CIDR             holds all the nodes, and nothing else: each address in it can mount every disk
  --host NAME                the hub's host name. Each user gets a subdomain of it
  --cert FILE --key FILE     a certificate for NAME and *.NAME
  --users-trust-one-another  no subdomains, so a page from any user's pod can act as whoever opens it
  --email ADDRESS            with that, a certificate from Let's Encrypt in place of --cert and --key
  --registry REGISTRY        where scripts/build_images.py pushed the images
  --tag TAG                  their tag. Default: this checkout's version
  --org NAME                 the GitHub organisation whose members may sign in
  --admin-team SLUG          its team of administrators
  --client-id ID             of the OAuth app
  --client-secret-file FILE  holds the app's secret
  --disks FOLDER             where users' disks are kept. Default: /srv/devpod
  --dry-run                  print each command and file, and change nothing
USAGE
}

readonly Z2JH_VERSION=4.4.0 GPU_OPERATOR_VERSION=v26.7.0 NFS_DRIVER_VERSION=4.13.4
readonly SETTINGS=${DEVPOD_SETTINGS_DIR:-/etc/devpod-spawner} NAMESPACE=jupyterhub
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export KUBECONFIG=/etc/rancher/k3s/k3s.yaml PATH=$PATH:/usr/local/bin:/snap/bin

has_one_origin() { [[ -n ${option[users-trust-one-another]:-} ]]; }

covers_subdomains() {
  local name
  for name in "${option[host]}" "any-user.${option[host]}"; do
    [[ $(openssl x509 -in "${option[cert]}" -noout -checkhost "$name" 2>/dev/null) == *"does match"* ]] || return 1
  done
}

check_options() {
  need address "$IPV4" "this machine's IPv4 address"
  need network "$IPV4/(1[6-9]|2[0-9]|3[0-2])" "a range of /16 or smaller, such as 10.0.0.0/24"
  local mask=$((0xffffffff << (32 - ${option[network]#*/}) & 0xffffffff))
  [[ $(($(as_number "${option[address]}") & mask)) == "$(as_number "${option[network]%/*}")" ]] ||
    fail "--network must hold --address, and begin at the start of its range, as 10.0.0.0/24 does." 2
  [[ ${option[network]} != 10.4[23].* ]] ||
    fail "--network lies in 10.42.0.0/15, which k3s gives to pods and services. Put the nodes in another range." 2
  need host "$HOST_NAME" "a host name, with no https://"
  if [[ -n ${option[cert]:-}${option[key]:-} ]]; then
    [[ -z ${option[email]:-} ]] || fail "Give --email or --cert and --key, not both." 2
    need_file cert
    need_file key
    has_one_origin || covers_subdomains ||
      fail "--cert must be a PEM certificate for both ${option[host]} and *.${option[host]}, since each user gets a subdomain." 2
  else
    has_one_origin || fail "Each user gets a subdomain, so give --cert and --key for ${option[host]} and \
*.${option[host]}: --email cannot get such a certificate. See docs/bare-metal.md, or --users-trust-one-another in --help." 2
    need email "[A-Za-z0-9._+-]+@$HOST_NAME" "an address for Let's Encrypt, unless you give --cert and --key"
  fi
  need registry '[a-z0-9][a-z0-9._-]*(:[0-9]+)?(/[a-z0-9._-]+)*' "a host and a path, such as ghcr.io/my-lab"
  need tag '[A-Za-z0-9_][A-Za-z0-9._-]*' "an image tag"
  need org '[A-Za-z0-9_-]+' "the name of a GitHub organisation"
  need admin-team '[A-Za-z0-9._-]+' "a team's name as its address on GitHub has it"
  need client-id '[A-Za-z0-9._-]+' "the OAuth app's client id"
  need disks '(/[A-Za-z0-9_][A-Za-z0-9._-]*)+' "an absolute path of letters, digits, dots and hyphens"
}

# A new export would cut every user off from their disks, whose volumes keep the old address and folder.
check_disks_stay() {
  [[ -e $SETTINGS/nfs.yaml ]] || return 0
  local server share
  read -r server share < <(sed -n 's/.*server: "\(.*\)", share: "\(.*\)".*/\1 \2/p' "$SETTINGS/nfs.yaml") || return 0
  [[ $server == "${option[address]}" && $share == "${option[disks]}" ]] ||
    fail "Users' disks are at $server:$share, and cannot be moved by this. Give --address $server --disks $share. \
If there are none yet, delete the storage class nfs-csi and $SETTINGS/nfs.yaml." 2
}

as_number() {
  local a b c d
  IFS=. read -r a b c d <<<"$1"
  echo $((a << 24 | b << 16 | c << 8 | d))
}

# release NAME NAMESPACE CHART OPTION...
release() {
  run helm upgrade --install "$1" "$3" "--namespace=$2" --create-namespace "${@:4}"
}

serve_disks() {
  step "The NFS server"
  install_packages ca-certificates curl nfs-kernel-server
  run mkdir -p "${option[disks]}"
  # The driver makes each disk's folder as root, and the kubelet hands it to the pod's group.
  write_file /etc/exports.d/devpod-spawner.exports 644 \
    <<<"${option[disks]} ${option[network]}(rw,sync,no_subtree_check,no_root_squash)"
  run systemctl enable --now nfs-server
  run exportfs -ra
}

start_kubernetes() {
  step "Kubernetes. The hub's proxy takes ports 80 and 443, so Traefik is left out"
  install_k3s server k3s <<YAML
node-ip: ${option[address]}
disable: [traefik]
secrets-encryption: true
YAML
  command -v helm >/dev/null || run snap install helm --classic
}

add_storage_class() {
  step "The storage class nfs-csi"
  write_file "$SETTINGS/nfs.yaml" 644 <<YAML
storageClass:
  create: true
  name: nfs-csi
  parameters: {server: "${option[address]}", share: "${option[disks]}"}
  reclaimPolicy: Delete
  volumeBindingMode: Immediate
  mountOptions: [nfsvers=4.1]
YAML
  release csi-driver-nfs kube-system csi-driver-nfs --repo=https://kubernetes-csi.github.io/csi-driver-nfs \
    "--version=$NFS_DRIVER_VERSION" "--values=$SETTINGS/nfs.yaml"
}

add_gpu_operator() {
  step "The GPU Operator. As an NRI plugin it leaves k3s's containerd settings alone"
  [[ -e $SETTINGS/gpu-operator.yaml ]] ||
    write_file "$SETTINGS/gpu-operator.yaml" 644 <<<"# Your values for the GPU Operator."
  release gpu-operator gpu-operator gpu-operator --repo=https://helm.ngc.nvidia.com/nvidia \
    "--version=$GPU_OPERATOR_VERSION" --set=cdi.nriPluginEnabled=true "--values=$SETTINGS/gpu-operator.yaml"
}

write_site_values() {
  local host=${option[host]} images=${option[registry]}/devpod tag=${option[tag]}
  local certificate="letsencrypt: {contactEmail: \"${option[email]:-}\"}"
  [[ -z ${option[cert]:-} ]] || certificate="type: manual"
  local subdomains="https://$host" trust=false
  if has_one_origin; then subdomains='' trust=true; fi
  write_file "$SETTINGS/site.yaml" 600 <<YAML
# Written by first-node.sh, which overwrites it. Put your own values in local.yaml.
proxy:
  https:
    enabled: true
    hosts: ["$host"]
    $certificate
hub:
  image: {name: "$images-hub", tag: "$tag"}
  # Its database is on this machine's own disk.
  nodeSelector: {node-role.kubernetes.io/control-plane: "true"}
  config:
    JupyterHub:
      public_url: "https://$host"
      subdomain_host: "$subdomains"
    DevPodGitHubAuthenticator:
      client_id: "${option[client-id]}"
      client_secret: "$client_secret"
      oauth_callback_url: "https://$host/hub/oauth_callback"
      allowed_organizations: ["${option[org]}"]
      admin_teams: ["${option[org]}:${option[admin-team]}"]
    DevPod:
      users_trust_one_another: $trust
      ssh: {image: "$images-sshd:$tag"}
      # As an NRI plugin, the GPU Operator makes no runtime class.
      gpu_defaults: {runtime_class: null}
singleuser:
  image: {name: "$images-pytorch", tag: "$tag"}
prePuller:
  extraImages:
    sshd: {name: "$images-sshd", tag: "$tag"}
YAML
}

start_hub() {
  step "The hub"
  write_site_values
  [[ -e $SETTINGS/chart.yaml ]] || write_file "$SETTINGS/chart.yaml" 644 <<YAML
# Your values for the companion chart. Keep the nodes' range closed, or pods can reach the NFS server.
networkPolicy:
  closedRanges: ["${option[network]}"]
YAML
  release devpod "$NAMESPACE" "$repo/chart" "--values=$SETTINGS/chart.yaml"
  # Only the first time, since some settings need a lower level, which the operator then chooses.
  if [[ ! -e $SETTINGS/local.yaml ]]; then
    run k3s kubectl label namespace "$NAMESPACE" pod-security.kubernetes.io/enforce=restricted --overwrite
    write_file "$SETTINGS/local.yaml" 600 <<<"# Your values for the JupyterHub chart."
  fi
  local certificate=()
  [[ -z ${option[cert]:-} ]] ||
    certificate=("--set-file=proxy.https.manual.cert=${option[cert]}" "--set-file=proxy.https.manual.key=${option[key]}")
  release jupyterhub "$NAMESPACE" jupyterhub --repo=https://hub.jupyter.org/helm-chart/ "--version=$Z2JH_VERSION" \
    "--values=$repo/helm-values/base.yaml" "--values=$repo/helm-values/bare-metal.yaml" \
    "--values=$SETTINGS/site.yaml" "--values=$SETTINGS/local.yaml" "${certificate[@]}"
  run k3s kubectl "--namespace=$NAMESPACE" rollout status deployment/hub --timeout=15m
}

option=([disks]=/srv/devpod [tag]=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' "$repo/devpod_spawner/__init__.py"))
read_options 'address network host email cert key registry tag org admin-team client-id client-secret-file disks' \
  'users-trust-one-another' "$@"
check_options
check_disks_stay
client_secret=$(read_secret client-secret-file '[A-Za-z0-9._-]+' "the OAuth app's secret")
check_machine k3s-agent

serve_disks
start_kubernetes
add_storage_class
add_gpu_operator
start_hub
step "Next, add each worker with worker.sh, and sign in at https://${option[host]}"
