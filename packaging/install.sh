#!/usr/bin/env bash
# Builds localkube, gets the components that are missing, installs both and starts the service.
set -euo pipefail

usage() {
  cat <<'END'
usage: packaging/install.sh [OPTION]...

  --binary FILE            install this localkube instead of building one
  --components DIR         take the components from DIR instead of downloading them
  --kubernetes-version V   download this version, even if another is installed
  --no-start               install only
  --worker                 get only what a worker needs; do not start a stopped service

`localkube fetch` downloads the components from their upstream sites. If those sites are unreachable and
micromamba is installed, the components come from conda-forge and Debian.
If systemd is not running, this script runs a control plane in the foreground instead.
END
}

say() { echo "install: $*" >&2; }
fail() { echo "error: $1" >&2; exit "${2:-1}"; }

source_dir=$(dirname "$(dirname "$(readlink -f "$0")")")
# shellcheck source=packaging/prerequisites.sh
source "$source_dir/packaging/prerequisites.sh"
binary='' components='' version='' start=true worker=false
while (($#)); do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
    --binary | --components | --kubernetes-version) [[ -n ${2:-} ]] || fail "$1 needs a value" 2 ;;&
    --binary) binary=$2; shift ;;
    --components) components=$2; shift ;;
    --kubernetes-version) version=${2#v}; shift ;;
    --no-start) start=false ;;
    --worker) worker=true ;;
    -h | --help) usage; exit ;;
    *) usage >&2; fail "unknown option $1" 2 ;;
  esac
  shift
done
[[ -z $binary || -f $binary ]] || fail "--binary: $binary is not a file" 2
[[ -z $components || -d $components ]] || fail "--components: $components is not a folder" 2
[[ -z $components || -z $version ]] || fail "--components cannot be used with --kubernetes-version" 2
[[ $version =~ ^(1\.[0-9]+(\.[0-9]+(-[0-9a-z.]+)?)?)?$ ]] || fail "--kubernetes-version: expected 1.MINOR or 1.MINOR.PATCH, not $version" 2

has_systemd=false
[[ -d /run/systemd/system ]] && has_systemd=true
$has_systemd || ! $worker || fail "--worker needs systemd" 2
as_owner=()
if $has_systemd || ((EUID == 0)); then
  ((EUID == 0)) || as_owner=(sudo)
  installed=/usr/bin/localkube components_dir=/usr/local/lib/localkube/bin
else
  installed=$HOME/.local/bin/localkube components_dir=${XDG_DATA_HOME:-$HOME/.local/share}/localkube/bin
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Everything is gathered before anything is installed, so that a failure changes nothing.
declare -A sources=()
missing=()
programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl)
$worker && programs=(kubectl)
$has_systemd && programs+=(kubelet kube-proxy coredns containerd containerd-shim-runc-v2 ctr runc ptp host-local portmap loopback)
# Where the service will look, which is not this user's PATH.
search=$components_dir:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/cni:/usr/libexec/cni:/opt/cni/bin
is_present() {
  local found
  # The kubectl script that localkube writes needs a real kubectl behind it.
  found=$(PATH=$search type -P "$1") && ! head -c 300 "$found" | grep -qa 'localkube kubectl-wrapper'
}
for program in "${programs[@]}"; do
  if [[ -n $components && -f $components/$program ]]; then
    sources[$program]=$components/$program
  elif [[ -n $version && $program == kube* ]] || ! is_present "$program"; then
    missing+=("$program")
  fi
done
[[ -z $components ]] || ((${#missing[@]} == 0)) || fail "$components does not contain ${missing[*]}"

# Behind a mirror or a proxy, only a download can tell.
can_reach_upstream() {
  [[ -n ${LOCALKUBE_MIRROR:-}${HTTPS_PROXY:-}${https_proxy:-}${ALL_PROXY:-}${all_proxy:-} ]] ||
    timeout 5 bash -c ': </dev/tcp/dl.k8s.io/443 && : </dev/tcp/github.com/443' 2>/dev/null
}

# Report missing prerequisites before the slow build.
why_not_upstream=''
((${#as_owner[@]} == 0)) || want_sudo
[[ -n $binary ]] || want_toolchain "$source_dir"
if $has_systemd && [[ -z $components && ! -e /run/dbus/system_bus_socket ]]; then
  lacks_package "the system's D-Bus is not running" dbus
fi
if ((${#missing[@]})) && ! can_reach_upstream; then
  why_not_upstream='dl.k8s.io or github.com cannot be reached'
  want_micromamba "$why_not_upstream, so the components must come from conda-forge (or set HTTPS_PROXY or LOCALKUBE_MIRROR, or give --components)"
elif ((${#missing[@]})) && [[ ${LOCALKUBE_MIRROR:-} != http:* ]]; then
  want_certificates
fi
require_all

if [[ -z $binary ]]; then
  say "building localkube; the first time, this takes some minutes"
  target_dir=${CARGO_TARGET_DIR:-$source_dir/target}
  cargo build --release --locked --manifest-path "$source_dir/Cargo.toml" --target-dir "$target_dir"
  binary=$target_dir/release/localkube
fi
binary=$(realpath "$binary")
[[ $("$binary" fetch --help 2>/dev/null) == *--dry-run* ]] ||
  fail "$binary does not run here, or is older than this script; use a binary and a script from the same release"

install_package() {
  say "installing ${*: -1}"
  apt_get() { "${as_owner[@]}" apt-get -y -qq "$@" >/dev/null; }
  # apt's lists may be empty or old.
  apt_get install "$@" 2>/dev/null || { apt_get update && apt_get install "$@"; }
}

# iptables comes with libraries and starts no service, so its package is installed.
if $has_systemd && [[ -z $components ]] && ! is_present iptables && has apt-get; then
  install_package iptables
fi
# nft enforces NetworkPolicy. Debian's package leaves its service disabled.
if $has_systemd && [[ -z $components ]] && ! is_present nft && has apt-get; then
  install_package nftables || say "continuing without nft, which NetworkPolicy needs"
fi
# Nodes talk through WireGuard. Containers and some small kernels lack it.
if $has_systemd && [[ -z $components && ! -d /sys/module/wireguard ]] && ! is_present wireguard-go && has apt-get &&
  ! PATH=$PATH:/usr/sbin:/sbin modprobe --dry-run wireguard 2>/dev/null; then
  install_package --no-install-recommends wireguard-go || say "continuing without WireGuard, which a second node needs"
fi

# `localkube fetch` reads the existing cluster's state to choose versions, so it runs as the state's owner.
fetch() {
  local role=() variables=LOCALKUBE_MIRROR,SSL_CERT_FILE,HTTPS_PROXY,https_proxy,ALL_PROXY,all_proxy,NO_PROXY,no_proxy
  $has_systemd || role=(--role control-plane)
  ! $worker || role=(--role worker)
  "${as_owner[@]}" ${as_owner[0]:+"--preserve-env=$variables"} "$binary" fetch "${role[@]}" "$@"
}

version_of() { [[ $("$1" --version) =~ [0-9]+\.[0-9]+\.[0-9]+ ]] && echo "${BASH_REMATCH[0]}"; }
get() { "$source_dir/packaging/get-components.sh" "$work" "$@"; }

# Takes the newest Kubernetes that conda-forge has and that suits the host's containerd, or else Debian's.
get_from_packages() {
  local program choice usual reason wanted exact kubernetes=() others=() containerd leading=kube-apiserver
  ! $worker || leading=kubelet
  for program in "${missing[@]}"; do [[ $program == kube* ]] || others+=("$program"); done
  [[ " ${others[*]} " != *' etcd '* ]] || others+=(etcdctl)
  # Kubernetes comes as a set, so that a leftover kubelet or kubectl of another version is not used.
  for program in "${programs[@]}"; do
    [[ $program != kube* || " ${missing[*]}" != *' kube'* ]] || kubernetes+=("$program")
  done
  ((${#others[@]} == 0)) || get any "${others[@]}"
  if ((${#kubernetes[@]})); then
    choice=$(fetch --dry-run)
    read -r _ usual reason <<<"$choice"
    # A cluster that exists keeps its minor version.
    wanted=$version
    [[ -n $version || $reason == default ]] || wanted=${usual%.*}
    exact=$wanted
    [[ -z $wanted || $wanted == *.*.* ]] || exact=$wanted.0
    choice="kubernetes $usual"
    if $has_systemd; then
      containerd=$(version_of "$(PATH=$work:$search type -P containerd)")
      choice=$("$binary" fetch --dry-run --config /dev/null --to "$work/unused" --containerd-version "$containerd" ${exact:+--kubernetes-version "$exact"})
    fi
    read -r _ exact _ <<<"$choice"
    get "${wanted:-<=$exact}" "${kubernetes[@]}"
    exact=$(version_of "$work/$leading")
    say "took Kubernetes $exact from conda-forge${containerd:+, to run on containerd $containerd}"
    [[ -n $wanted || $exact == "$usual" ]] || say "the default is $usual, and conda-forge has nothing newer than $exact for this host"
  fi
  ((${#others[@]} == 0)) || say "took ${others[*]} from Debian's packages and conda-forge"
  for program in "${kubernetes[@]}" "${others[@]}"; do sources[$program]=$work/$program; done
}

if ((${#missing[@]})) && [[ -z $why_not_upstream ]]; then
  say "getting the components from their projects' releases"
  fetch ${version:+--kubernetes-version "$version"} >&2 || {
    status=$?
    # A mirror is the user's choice of source, and an invalid setting would fail again.
    if ((status != 1)) || [[ -n ${LOCALKUBE_MIRROR:-} ]] || ! has micromamba; then exit "$status"; fi
    why_not_upstream='that download failed'
  }
fi
if [[ -n $why_not_upstream ]]; then
  say "$why_not_upstream, so the components come from conda-forge and Debian"
  get_from_packages
fi
# Only a restore needs these, so they are optional.
if [[ -z $components && ! -f $work/etcdctl ]] && ! $worker && ! is_present etcdutl && ! is_present etcdctl; then
  get any etcdctl || say "continuing without etcdctl, which a restore needs"
fi
# A plain `fetch` would also replace the components that this host has.
fetch_only() {
  [[ -d $work/optional ]] || "$binary" fetch --config /dev/null --to "$work/optional" >&2 || return
  cp "$work/optional/$1" "$work"
}
# optional PROGRAM USER: a cluster starts without these too.
optional() {
  if [[ -z $components ]] && $has_systemd && ! is_present "$1"; then
    if [[ -z $why_not_upstream ]] && can_reach_upstream; then fetch_only "$1"; else has micromamba && get any "$1"; fi ||
      say "continuing without $1, which $2 needs; \`localkube fetch\` gets it"
  fi
}
$worker || optional traefik 'an Ingress'
optional restic 'a backup repository'
for program in etcdctl etcdutl traefik restic wireguard-go; do
  [[ ! -f ${components:-$work}/$program ]] || sources[$program]=${components:-$work}/$program
done

say "installing $installed"
"${as_owner[@]}" install -D -m 755 "$binary" "$installed"
for program in "${!sources[@]}"; do
  "${as_owner[@]}" install -D -m 755 "${sources[$program]}" "$components_dir/$program"
done
rm -rf "$work"

if ! $has_systemd; then
  say "systemd is not PID 1 here, so no service was installed"
  $start || exit 0
  say "running a control plane in the foreground; Ctrl-C stops it"
  say "once it is ready, try this in another terminal: $installed kubectl get ns"
  exec "$installed" run --role control-plane --quiet
fi

# Where a start follows at once, this would cost more time than it saves.
for_image=()
$start || $worker || [[ -e /var/lib/localkube/etcd ]] || for_image=(--for-image)
"${as_owner[@]}" "$installed" install "${for_image[@]}" >/dev/null
$start || exit 0
if $worker && ! systemctl is-active --quiet localkube; then
  say "done; run 'localkube token' on a server, and run the command that it prints here"
  exit
fi

# A restart would stop a cluster that runs, and then fail.
if systemctl is-active --quiet localkube && ! "${as_owner[@]}" "$installed" check >/dev/null; then
  say "the cluster would not start with the installed versions, so it was left running; fix the errors above before the next restart"
  exit 1
fi
say "starting localkube.service"
began=$(date +%s.%6N)
if ! "${as_owner[@]}" systemctl restart localkube; then
  "${as_owner[@]}" journalctl --no-pager --output cat --identifier localkube --priority err --since "@$began" >&2
  exit 1
fi
"${as_owner[@]}" "$installed" status
$worker || say "done; try: ${as_owner[*]}${as_owner[*]:+ }localkube kubectl get ns"
