#!/bin/sh
# fetch.sh ARCHITECTURE TARGET: unpacks Debian's packages in TARGET.
set -eu
architecture=${1:-$(dpkg --print-architecture)} target=$2

case $architecture in
  amd64 | arm64) ;;
  *) echo "Cannot build for $architecture. Use --platform linux/amd64 or linux/arm64" >&2; exit 1 ;;
esac

apt() { apt-get -o Acquire::Retries=3 --yes --no-install-recommends "$@"; }
apt update
apt install binutils

mkdir -p "$target/packages" /var/target/lists/partial /var/target/archives/partial
: >/var/target/status
for_target() {
  apt -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
    -o Dir::State::lists=/var/target/lists -o Dir::State::status=/var/target/status \
    -o Dir::Cache=/var/target "$@"
}
for_target update
for_target install --download-only base-files coreutils dash iptables kmod libgcc-s1

for file in /var/target/archives/*.deb; do
  record=$target/packages/$(dpkg-deb --field "$file" Package)
  dpkg-deb --vextract "$file" "$target" >"$record.list"
  dpkg-deb --field "$file" | sed '1a Status: install ok installed' >"$record.status"
done
