#!/bin/sh
# Fills the current folder with the image's files, all but the program, from this Debian system.
set -eu

lib=$(dirname "$(realpath /usr/lib/*/libnftables.so.1)")

for_deno="$lib/libdl.so.2 $lib/librt.so.1 $lib/libpthread.so.0 $lib/libm.so.6 $lib/libgcc_s.so.1"
for_agent="$lib/libnftables.so.1 /etc/protocols"
for_launcher="/usr/bin/dash /usr/bin/readlink"
for_setup=/usr/bin/kmod
for_cleanup="/usr/bin/sleep /usr/sbin/xtables-legacy-multi $(ls "$lib"/xtables/lib[ix]*.so)"
files="$for_deno $for_agent $for_launcher $for_setup $for_cleanup /usr/lib/os-release"
libraries=$(ldd $files 2>/dev/null | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sed 's,^/lib,/usr/lib,')
files=$(printf '%s\n' $files $libraries | sort -u)

mkdir -p etc run/edgeproxy usr/lib/modules usr/lib64 usr/local/bin usr/local/lib \
  var/lib/edgeproxy var/lib/dpkg/status.d
mkdir -m 1777 tmp
cp --dereference --parents $files .

for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
ln -s ../run var/run
ln -s ../usr/lib/os-release etc/os-release
ln -s dash usr/bin/sh
ln -s ../bin/kmod usr/sbin/modprobe
for name in iptables-legacy-save iptables-legacy-restore ip6tables-legacy-save \
  ip6tables-legacy-restore; do
  ln -s xtables-legacy-multi usr/sbin/$name
done
for name in edgeproxy kube-proxy; do ln -s ../lib/edgeproxy/edgeproxy usr/local/bin/$name; done
echo 'root:x:0:0::/:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group

gcc -O2 -Wall -Werror -shared -fPIC -s -o usr/local/lib/plain_sets.so "${0%/*}/plain_sets.c"
echo /usr/local/lib/plain_sets.so >etc/ld.so.preload

# Each package's licence, and its version where vulnerability scanners look for it.
for package in $(dpkg --search $(realpath $files) | grep -v ^diversion | cut -d: -f1 | sort -u); do
  dpkg --status "$package" >"var/lib/dpkg/status.d/$package"
  cp --dereference --parents "/usr/share/doc/$package/copyright" .
done
