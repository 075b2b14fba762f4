import assert from "node:assert/strict";
import { primaryOf, seenAddressesOf } from "../../../rules/model/primary_address.ts";

const [OWN, NEW, PUBLIC] = ["10.8.0.2", "10.8.0.3", "198.51.100.1"];
const NODE = { addresses: [OWN] };

/** Each row is an address, its interface, and false if it is secondary or temporary. */
const hostWith = (...rows) => ({
  addresses: rows.map(([address]) => address),
  defaultAddresses: [PUBLIC],
  placements: rows.map(([address, name, lasting = true]) => ({
    address,
    interface: name,
    lasting,
  })),
});
const uplink = [PUBLIC, "eth0"];
const tunnelled = hostWith(uplink, [OWN, "wg0"]);

/** Returns the primary addresses after the host has gone through each state in `hosts`. */
function primaryAfter(hosts, node = NODE) {
  const seenAddresses = hosts.reduce((former, host) => seenAddressesOf(NODE, host, former), []);
  return primaryOf("ip", node, hosts.at(-1), seenAddresses);
}

const HISTORIES = {
  "the Node's address serves while the host has it": [[tunnelled], [OWN]],
  "none serves when its interface has gone": [[tunnelled, hostWith(uplink)], []],
  "none serves if the host was never seen to have it": [[hostWith(uplink)], []],
  "a new DHCP address on its interface replaces it": [
    [tunnelled, hostWith(uplink), hostWith(uplink, [NEW, "wg0"])],
    [NEW],
  ],
  "a new address on another interface does not": [
    [tunnelled, hostWith(uplink, [NEW, "eth1"])],
    [],
  ],
  "nor does one that was beside it all along": [
    [hostWith(uplink, [OWN, "eth0"]), hostWith(uplink)],
    [],
  ],
  "nor does a secondary or temporary one": [[tunnelled, hostWith([NEW, "wg0", false])], []],
  "it is followed when it moves to a bridge": [
    [tunnelled, hostWith([OWN, "br0"]), hostWith([NEW, "br0"], [PUBLIC, "wg0"])],
    [NEW],
  ],
};
for (const [name, [hosts, want]] of Object.entries(HISTORIES)) {
  Deno.test(name, () => {
    const { addresses, remark } = primaryAfter(hosts);
    assert.deepEqual(addresses, want);
    assert.equal(remark === undefined, want[0] === OWN, remark);
  });
}

Deno.test("a Node that is deleted or has no address yet keeps the one it had", () => {
  assert.deepEqual(primaryAfter([tunnelled], null).addresses, [OWN]);
  assert.deepEqual(primaryAfter([tunnelled], { addresses: [] }).addresses, [OWN]);
});

Deno.test("the default route's address serves only once it is known that no Node has another", () => {
  assert.deepEqual(primaryOf("ip", undefined, tunnelled, []).addresses, [PUBLIC]);
  assert.deepEqual(primaryOf("ip", undefined, tunnelled, null).addresses, []);
});
