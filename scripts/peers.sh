#!/usr/bin/env bash
# Installs the programs of the given groups in scripts/peers.txt under .peers/,
# and nothing anywhere else. It needs no root. What it cannot install must be on
# PATH; it names the rest, whose tests then skip, or fail under CI=true.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$root/.peers/bin"
# The wrappers hold this path, so it must not lead through a link that may go away.
peers=$(cd -P "$root/.peers" && pwd)
tree=$peers/debian
export PATH=$peers/bin:$PATH:/usr/sbin

have() { command -v "$1" >/dev/null; }

# Each installer takes a package and then its programs.

# The first argument may name several packages, with commas between. They share the prefix of the first.
install_conda() {
  local name=${1%%[=,]*} program
  have micromamba || return 0
  create_prefix "$1" "$peers/conda/$name" || return
  shift
  for program; do
    if [[ $program == firefox ]]; then
      wrap_firefox "$peers/conda/$name"
    else
      ln -sfn "../conda/$name/bin/$program" "$peers/bin/$program"
    fi
  done
}

# conda-forge repackages Mozilla's build, which looks for GTK among the system's libraries.
# Its own NSS must come before the prefix's, which is older.
wrap_firefox() {
  local prefix=$1 app=$1/bin/FirefoxApp wrapper=$peers/bin/firefox
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$app:$prefix/lib" "$app/firefox" >"$wrapper.$$"
  chmod +x "$wrapper.$$"
  mv "$wrapper.$$" "$wrapper"
}

# Another version of a conda package lies beside the usual one, and stays off PATH.
install_version() {
  have micromamba && create_prefix "$1" "$peers/conda/${1/=/-}"
}

create_prefix() {
  local package=$1 prefix=$2 specs
  IFS=, read -r -a specs <<<"$package"
  [[ -e $prefix/.installed-$package ]] && return
  echo "installing $package"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${specs[@]}" >/dev/null || return
  touch "$prefix/.installed-$package"
}

install_go() {
  local stamp=$peers/.installed-${1##*/}
  [[ -e $stamp ]] && return
  echo "building $1"
  CGO_ENABLED=0 GOBIN=$peers/bin go install -ldflags='-s -w' "$1" 2> >(grep -v '^go: downloading' >&2) || return
  touch "$stamp"
}

# Debian packages are unpacked and not installed, so they start no service.
# The first argument may name several, with commas between.
install_debian() {
  local packages=$1 program
  shift
  if ! have "$1" && have apt-get; then
    unpack "$packages" || return
  fi
  for program; do
    if [[ -e $peers/bin/$program ]] || ! have "$program"; then
      write_wrapper "$program"
    fi
  done
}

unpack() {
  local state=$peers/apt packages deb
  IFS=, read -r -a packages <<<"$1"
  echo "unpacking ${packages[*]}"
  local apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=true -o "APT::Sandbox::User=root")
  mkdir -p "$state/lists/partial" "$state/archives/partial" "$tree"
  if [[ -z ${lists_are_fresh:-} ]]; then
    "${apt[@]}" update || return
    lists_are_fresh=1
  fi
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "${packages[@]}" || return
  for deb in "$state"/archives/*.deb; do
    dpkg-deb --extract "$deb" "$tree" && rm "$deb"
  done
  # Java's settings are links into /etc, which must lead to the unpacked files.
  find "$tree" -path '*/jvm/*' -lname '/etc/*' -exec sh -c 'ln -sfn "$1$(readlink "$2")" "$2"' sh "$tree" {} ';'
}

# An unpacked program looks for its libraries, helpers and data where Debian would
# have installed them. Its wrapper in .peers/bin points it at the unpacked ones.
write_wrapper() {
  local program=$1 wrapper=$peers/bin/$1 found libraries variables=() flags=()
  found=$(find "$tree" -type f \( -path "*bin/$program" -o -path "*/cni/$program" \) -print -quit 2>/dev/null)
  [[ -n $found ]] || return 0
  libraries=$(find "$tree/usr/lib" "$tree/lib" -name 'lib*.so*' -printf '%h\n' 2>/dev/null | sort -u | paste -sd:)
  case $program in
  debootstrap)
    variables=("DEBOOTSTRAP_DIR=$tree/usr/share/debootstrap")
    local keyring=$tree/usr/share/keyrings/debian-archive-keyring.gpg
    [[ ! -e $keyring ]] || flags=("--keyring=$keyring")
    ;;
  git) variables=("GIT_EXEC_PATH=$tree/usr/lib/git-core" "GIT_TEMPLATE_DIR=$tree/usr/share/git-core/templates") ;;
  openssl) variables=("OPENSSL_CONF=$tree/etc/ssl/openssl.cnf") ;;
  systemd-analyze) variables=("SYSTEMD_UNIT_PATH=$tree/lib/systemd/system:$tree/usr/lib/systemd/system:") ;;
  esac
  {
    echo '#!/usr/bin/env bash'
    printf 'export %q\n' "LD_LIBRARY_PATH=$libraries" "${variables[@]}"
    # shellcheck disable=SC2016 # the wrapper expands it
    printf 'export PATH=$PATH:%q\n' "$tree/usr/bin"
    printf '%q ' exec "$found" "${flags[@]}"
    echo '"$@"'
  } >"$wrapper.$$"
  chmod +x "$wrapper.$$"
  mv "$wrapper.$$" "$wrapper" # a running test never sees half a wrapper
}

missing=()
while read -r -u 3 -a fields; do
  [[ ${#fields[@]} -gt 0 && " $* " == *" ${fields[0]} "* ]] || continue
  "install_${fields[1]}" "${fields[@]:2}" || echo "could not install ${fields[2]}" >&2
  for program in "${fields[@]:3}"; do
    have "$program" || missing+=("$program")
  done
done 3<"$root/scripts/peers.txt"

if [[ ${#missing[@]} -gt 0 ]]; then
  echo "missing peers: ${missing[*]}" >&2
  have micromamba || echo "put them on PATH, or install micromamba and run this again" >&2
  [[ ${CI:-} != true ]]
fi
