#!/usr/bin/env bash
# Puts component binaries into a folder, and nothing else on the system: Debian's etcd package
# would start a service of its own on etcd's port, so it is unpacked rather than installed.
#
#   get-components.sh DIR KUBERNETES_VERSION PROGRAM...
set -euo pipefail
(($# >= 3)) || { echo "usage: $0 DIR KUBERNETES_VERSION PROGRAM..." >&2; exit 2; }
dir=$1 version=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

from_debian() {
  command -v apt-get >/dev/null || return 1
  cd "$work"
  # A host that has never listed its packages, or not lately, must do so first.
  apt-get download -qq -o APT::Sandbox::User=root etcd-server 2>/dev/null ||
    { ((EUID == 0)) && apt-get update -qq && apt-get download -qq -o APT::Sandbox::User=root etcd-server; } ||
    return 1
  dpkg-deb -x etcd-server_*.deb debian
}

declare -A packages=() sources=()
for program; do
  sources[$program]=$work/conda/bin/$program
  case $program in
    etcd) if (from_debian); then sources[etcd]=$work/debian/usr/bin/etcd; else packages[etcd]=1; fi ;;
    kubectl) packages[kubernetes-client=$version]=1 ;;
    *) packages[kubernetes-server=$version]=1 ;;
  esac
done

if ((${#packages[@]})); then
  if ! command -v micromamba >/dev/null; then
    echo "error: micromamba is needed to get ${!packages[*]} from conda-forge" >&2
    echo "help: install micromamba, or give install.sh a folder of binaries with --components" >&2
    exit 1
  fi
  micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge "${!packages[@]}" >&2
fi

for program; do
  install -D -m 755 "${sources[$program]}" "$dir/$program"
done
