#!/usr/bin/env bash
# Builds the Debian tree that the system tests boot, once, and prints its path.
# It needs root and Debian's mirror.
set -euo pipefail

suite=bookworm
packages=(systemd systemd-sysv dbus openssh-server sudo cloud-init iproute2 procps rpm man-db zsh fish)

scripts=$(cd "$(dirname "$0")" && pwd)
confine=$scripts/confine.sh
cache=$(cd "$scripts/.." && mkdir -p .peers/rootfs && cd -P .peers/rootfs && pwd)
tree=$cache/$suite-$(cksum <<<"${packages[*]}" | cut -d' ' -f1)
export PATH=$cache/../bin:$PATH:/usr/sbin

exec 9>"$cache/.lock"
flock 9
if [[ ! -d $tree ]]; then
  partial=$cache/partial
  rm -rf --one-file-system "$partial"
  # With container=lxc, debootstrap copes with missing capabilities, and does not
  # make the tree's /proc a link to this machine's as it would under Docker.
  export container=lxc DEBIAN_FRONTEND=noninteractive

  # The first stage only downloads and unpacks. Packages' scripts run later, inside the tree and offline.
  "$confine" --online / debootstrap --foreign --force-check-gpg --variant=minbase "$suite" "$partial"
  rm -f "$partial/dev/console" "$partial/dev/tty" # they lead to this machine's terminals
  "$confine" "$partial" /debootstrap/debootstrap --second-stage

  # debootstrap cannot resolve cloud-init's dependencies, so apt installs the rest.
  printf '#!/bin/sh\nexit 101\n' >"$partial/usr/sbin/policy-rc.d"
  chmod +x "$partial/usr/sbin/policy-rc.d"
  install=(apt-get install --quiet --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "${packages[@]}")
  "$confine" --online "$partial" apt-get update --quiet
  "$confine" --online "$partial" "${install[@]}" --download-only
  "$confine" "$partial" "${install[@]}"
  "$confine" "$partial" sh -ec 'apt-get clean
    rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists/*
    : >/etc/resolv.conf
    : >/etc/machine-id'
  mv "$partial" "$tree"
fi >&2 9>&-
echo "$tree"
