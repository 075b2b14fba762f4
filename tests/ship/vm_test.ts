/**
 * Tests in a VM what would change this machine's kernel: modules, conntrack sizes and config
 * drives. Each test continues from the previous one.
 */
import assert from "node:assert/strict";
import { must, service, until } from "../lab/mod.ts";
import { artifacts } from "./artifacts.ts";
import { configuration, manifestOf, PATIENTLY } from "./machine.ts";
import { scratchRoot } from "./root_filesystems.ts";
import { installInto, makeConfigDrives, startVm } from "./vm.ts";

const { work, release, imageRoot } = artifacts();
const CONNTRACK_LIMIT = 600_000;

async function prepareRoot() {
  const root = await scratchRoot("debian12");
  await installInto(root, release);
  await must(["cp", "-a", imageRoot, `${root}/mnt/image`]);
  await makeConfigDrives(`${root}/mnt`);
  const web = service("web", { clusterIP: "10.96.0.7", families: [4], endpoints: ["10.244.1.2"] });
  Deno.writeTextFileSync(`${root}/etc/web.json`, manifestOf(web));
  Deno.writeTextFileSync(
    `${root}/etc/edgeproxy/config.yaml`,
    configuration({
      conntrack: { maxPerCore: CONNTRACK_LIMIT },
      edgeproxy: { manifests: "/etc/web.json" },
    }),
  );
  return root;
}

const folder = Deno.makeTempDirSync({ dir: work });
await must(["truncate", "-s", "4M", `${folder}/drive`]);
const vm = await startVm(await prepareRoot(), folder, { drives: [`${folder}/drive`] });

const test = (name, body) =>
  Deno.test(name, { sanitizeOps: false, sanitizeResources: false }, body);
const modules = async () => (await vm.sh("cut -d' ' -f1 /proc/modules")).split("\n");
const NETFILTER = ["nf_tables", "nf_conntrack", "nf_nat", "nft_chain_nat"];

test("on Debian's 6.1 kernel, setup names a module that was taken away", async () => {
  assert.match(await vm.sh("uname -r"), /^6\.1\./);
  const path = await vm.sh("modinfo -n nft_numgen");
  await vm.sh(`mv ${path} /root/taken`);
  const { code, output } = await vm.trySh("edgeproxy setup --conntrack-max-per-core=0");
  await vm.sh(`mv /root/taken ${path}`);
  assert.equal(code, 1, output);
  assert.match(output, /nft_numgen/);
});

test("the setup unit loads the modules, and sets the conntrack limit and hash size", async () => {
  const anyLeft = "grep -E '^(nf|br_netfilter)' /proc/modules | cut -d' ' -f1";
  const unload =
    `for module in $(${anyLeft}); do rmmod $module 2>/dev/null || true; done; ${anyLeft}`;
  await until(() => vm.sh(unload), "", PATIENTLY);

  await vm.sh("systemctl start edgeproxy-setup");
  const loaded = await modules();
  assert.deepEqual(NETFILTER.filter((name) => !loaded.includes(name)), []);
  assert.ok(!loaded.includes("br_netfilter"), "no pods are bridged");
  assert.equal(await vm.sh("sysctl -n net.netfilter.nf_conntrack_max"), String(CONNTRACK_LIMIT));
  const buckets = Number(await vm.sh("cat /sys/module/nf_conntrack/parameters/hashsize"));
  assert.ok(buckets >= CONNTRACK_LIMIT / 4, `${buckets} buckets`);
  assert.equal(await vm.sh("sysctl -n net.ipv4.ip_forward"), "3");
});

test("setup in the image loads br_netfilter from the host's read-only /lib/modules", async () => {
  await vm.sh(`cd /mnt/image
    for folder in proc sys dev; do mkdir -p $folder; mount --rbind /$folder $folder; done
    mount -o bind,ro /lib/modules usr/lib/modules
    mkdir -p etc/cni/net.d; echo '{"type": "bridge"}' >etc/cni/net.d/10-pods.conf
    chroot . /usr/local/bin/edgeproxy setup`);
  assert.ok((await modules()).includes("br_netfilter"));
});

for (const format of ["iso9660", "vfat"]) {
  test(`the setup unit reads the node's name from a config drive in ${format}`, async () => {
    await vm.sh(`dd if=/mnt/${format}.img of=/dev/vdb conv=fsync; blockdev --flushbufs /dev/vdb
      echo EDGEPROXY_SETUP_FLAGS=--config-drive >/etc/edgeproxy/environment
      systemctl restart edgeproxy-setup || { journalctl -u edgeproxy-setup -n 30; false; }`);
    assert.equal(await vm.sh("cat /var/lib/edgeproxy/node-name"), `on-${format}`);
    assert.doesNotMatch(await vm.sh("cat /proc/mounts"), /vdb/);
  });
}

test("then the agent serves a packet, under the recorded name", async () => {
  await vm.sh(`ip netns add pod
    ip link add to-pod up type veth peer name eth0 netns pod
    ip address add 10.244.1.1/24 dev to-pod; ip route add default via 10.244.1.2
    ip -n pod address add 10.244.1.2/24 dev eth0; ip -n pod link set eth0 up
    echo from-the-pod >/srv/index.html; ip netns exec pod busybox httpd -p 8080 -h /srv
    systemctl start edgeproxy || { journalctl -u edgeproxy -n 30; false; }`);
  assert.equal(await vm.sh("timeout 60 busybox wget -qO- http://10.96.0.7/"), "from-the-pod");
  assert.match((await vm.trySh("edgeproxy status")).output, /on-vfat/);
  assert.equal(await vm.sh("systemd-analyze verify edgeproxy.service"), "");
});
