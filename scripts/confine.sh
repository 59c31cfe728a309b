#!/usr/bin/env bash
# Runs a command as root in a Debian tree, cut off from this machine. A plain
# chroot is not enough: a package's script may signal process 1 or set a sysctl.
#
# usage: confine.sh [--online] TREE COMMAND...
#
# The command gets new namespaces, a read-only /proc, no /sys, and only the
# capabilities for managing files and users. --online leaves it this machine's
# network. If TREE is /, it also keeps this machine's files and may make device files.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

# The script starts itself again as process 1 of the new namespaces.
if [[ $1 != --unshared ]]; then
  namespaces=(--pid --mount --ipc --uts --cgroup)
  if [[ $1 == --online ]]; then shift; else namespaces+=(--net); fi
  exec setpriv --pdeathsig KILL unshare "${namespaces[@]}" --fork --kill-child "$BASH" "$0" --unshared "$@"
fi
if [[ $$ != 1 ]]; then
  echo "--unshared is only for this script's own use" >&2
  exit 2
fi
tree=$2
shift 2

capabilities=-all,+chown,+dac_override,+fowner,+fsetid,+setfcap,+setuid,+setgid,+sys_chroot
if [[ $tree == / ]]; then
  capabilities+=,+mknod
  mount -t proc -o ro proc /proc
  mount -t tmpfs -o ro tmpfs /sys
else
  mount --bind "$tree" "$tree"
  cd "$tree"
  mount -t proc -o ro proc proc
  mkdir -p mnt
  pivot_root . mnt
  export PATH=/usr/sbin:/usr/bin LC_ALL=C HOME=/root TMPDIR=/tmp
  hash -r
  umount --lazy /mnt
fi
exec setpriv --no-new-privs --inh-caps=-all --bounding-set="$capabilities" "$@"
