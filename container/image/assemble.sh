#!/bin/sh
# assemble.sh TARGET: fills the current folder with the image's files, all but the program, from
# what fetch.sh has put in TARGET.
set -eu
target=$1 image=$PWD

lib=$(cd "$target" && dirname usr/lib/*/libc.so.6)
for_deno="$lib/libdl.so.2 $lib/librt.so.1 $lib/libpthread.so.0 $lib/libm.so.6 $lib/libgcc_s.so.1"
for_launcher="usr/bin/dash usr/bin/readlink"
for_setup=usr/bin/kmod
for_cleanup="usr/bin/sleep usr/sbin/xtables-legacy-multi $(cd "$target" && ls "$lib"/xtables/lib[ix]*.so)"
loader=$(readelf --segments "$target/usr/bin/dash" | sed -n 's,.*interpreter: \(.*\)],usr\1,p')

# Finds the libraries with readelf, because ldd would have to run the target's loader.
with_libraries() {
  needed=$(cd "$target" && readelf --dynamic "$@" 2>/dev/null |
    sed -n "s,.*(NEEDED).*\[\(.*\)],$lib/\1,p")
  all=$(printf '%s\n' "$@" $needed | sort -u)
  if [ "$(echo "$all" | wc -l)" = $# ]; then echo "$all"; else with_libraries $all; fi
}
files=$(with_libraries $for_deno $for_launcher $for_setup $for_cleanup $loader \
  usr/lib/os-release)

mkdir -p etc run/edgeproxy usr/lib/modules usr/lib64 usr/local/bin usr/local/lib \
  var/lib/edgeproxy var/lib/dpkg/status.d
# /var/run is not a link to /run, since a host's /run/netns and /var/run/netns may differ.
mkdir var/run
mkdir -m 1777 tmp
(cd "$target" && cp --dereference --parents $files "$image")

for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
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

# Copy each package's licence, and record its version where vulnerability scanners look for it.
cd "$target"
realpath --relative-to=. $files | sed 's,^,./,' >shipped
for list in $(grep --files-with-matches --line-regexp --fixed-strings --file=shipped packages/*.list); do
  package=$(basename "$list" .list)
  cp "packages/$package.status" "$image/var/lib/dpkg/status.d/$package"
  cp --dereference --parents "usr/share/doc/$package/copyright" "$image"
done
