#!/bin/sh
# For a removal, dpkg passes "remove" and rpm passes 0. Anything else is an upgrade.
case $1 in remove | 0) exec /usr/bin/healthcert package before-remove ;; esac
