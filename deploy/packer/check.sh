#!/bin/sh
# Fails if an image holds a private key or anything of an enrolled node, which
# every clone would share. Run it as root, after all other provisioning.
#
# usage: check.sh [--root DIR] [ALLOWED...]
# Each ALLOWED is a pattern for keys that may stay, such as '/opt/app/testdata/*'.
# With --root, it checks a mounted disk in place of the running system.
#
# It fails for:
# - any file in /var/lib/healthcert, which holds the identities, the Consul token and the issuer's secrets;
# - /etc/healthcert/healthcert.hcl, and secrets where an earlier release kept them in /etc/healthcert;
# - a private key in any file of up to 1 MiB: PEM, also as UTF-16 or inside JSON; DER as PKCS #8, encrypted or not,
#   PKCS #1 or SEC 1; and a key in a PKCS #12, JKS or JCEKS store. A store of certificates alone passes.
#
# It skips /proc, /sys, /dev, /run, /snap, and /usr apart from /usr/local. It opens no archive, and knows a token
# only by its place. SSH host keys and Debian's ssl-cert-snakeoil.key pass. If the image has no cloud-init to replace
# the host keys, remove them yourself.
set -eu
export LC_ALL=C

if [ "${1:-}" = --root ]; then
  cd "$2"
  shift 2
else
  cd /
fi

# cloud-init replaces SSH host keys on each new instance. Debian's ssl-cert
# makes a placeholder key that nothing trusts.
set -- "$@" '/etc/ssh/ssh_host_*_key' /etc/ssl/private/ssl-cert-snakeoil.key

node_files() {
  for path in var/lib/healthcert etc/healthcert/healthcert.hcl etc/healthcert/secrets etc/healthcert/consul-token; do
    if [ -e "$path" ]; then
      find -H "./$path" ! -type d
    fi
  done
}

key_files() {
  pem='PRIVATE KEY( BLOCK)?-----(\s*$|\r|(\\r)?\\n[A-Za-z0-9+/]{20})'
  utf16='P\x00R\x00I\x00V\x00A\x00T\x00E\x00 \x00K\x00E\x00Y\x00-\x00-\x00-'
  # PKCS#8, SEC 1 and PKCS#1.
  der='^\x30([^\x81\x82]|\x81.|\x82..)\x02\x01(\x00\x30[\x05-\x20]\x06|\x01\x04[\x20\x30\x42]|\x00\x02\x82)'
  # What stands before a key in an encrypted PKCS#8 file, a PKCS#12 store, and a JKS or JCEKS one.
  # A store of certificates alone has none of these. They hold line feeds, so this search splits at NULs.
  pkcs8='\A\x30(\x81.|\x82..)\x30.\x06(\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05|\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x01)'
  pkcs12='\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01[\x01\x02]\xa0'
  java='\x30.\x06(\x0a\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01|\x09\x2b\x06\x01\x04\x01\x2a\x02\x13\x01)'
  # Packages keep sample keys in /usr, so only its local part is searched.
  find . \( -path ./proc -o -path ./sys -o -path ./dev -o -path ./run -o -path ./snap -o -path './usr/*' ! -path ./usr/local ! -path './usr/local/*' \) -prune \
    -o -type f -size -1025k -exec sh -c 'grep -laP "$@"; [ $? -le 1 ]' sh "$pem|$utf16|$der" {} + \
    -exec sh -c 'grep -lazP "$@"; [ $? -le 1 ]' sh "(?s)$pkcs8|$pkcs12|$java" {} +
}

# These are assignments, so that a search that cannot finish fails the script.
of_a_node=$(node_files)
with_a_key=$(key_files)

found=$(
  printf '%s\n' "$of_a_node" | sed -n 's/^\.//p'
  printf '%s\n' "$with_a_key" | sed -n 's/^\.//p' | while IFS= read -r path; do
    for allowed; do
      # shellcheck disable=SC2254 # it is a pattern
      case $path in $allowed) continue 2 ;; esac
    done
    printf '%s\n' "$path"
  done
)
if [ -n "$found" ]; then
  {
    echo "Every clone of this image would share these keys, or one node's identity:"
    printf '%s\n' "$found" | sort -u | sed 's/^/  /'
    echo "Remove them, and hand each node its own after cloning."
  } >&2
  exit 1
fi
echo "The image holds no key and no identity."
