#!/bin/sh
set -eu

# This runs once the programs are gone, so it cannot call healthcert.
# Only dpkg has a purge. The users stay, since they may own files elsewhere.
if [ "$1" = purge ]; then
  rm -rf /etc/healthcert /var/lib/healthcert
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi
