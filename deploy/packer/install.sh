#!/bin/sh
# Installs a healthcert package in an image and enables first boot. Run it as
# root. It starts nothing, so no key is made until the image boots as a node.
set -eu

package=${1:?usage: install.sh PACKAGE}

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
systemctl enable healthcert-bootstrap.service
