#!/bin/sh
# Installs a healthcert package in an image and enables first boot. Run it as
# root. It starts nothing, so no key is made until the image boots as a node.
# Any further arguments become first boot's flags for "healthcert bootstrap".
set -eu

package=${1:?usage: install.sh PACKAGE [FLAG...]}
shift

# The first bytes tell the format, since the upload may have renamed the file.
case $(od -An -tx1 -N4 "$package" | tr -d ' ') in
213c6172) dpkg --install "$package" ;;
edabeedb) rpm --upgrade --replacepkgs "$package" ;;
*)
  echo "$package is neither a deb nor an rpm; take one from dist/ after \"make dist\"" >&2
  exit 1
  ;;
esac
healthcert --version
if [ $# -gt 0 ]; then
  printf '%s\n' "$@" >/etc/healthcert/bootstrap.args
  chmod 0644 /etc/healthcert/bootstrap.args
fi
systemctl enable healthcert-bootstrap.service
