import assert from "node:assert/strict";
import { cidrContains, isUnicast, parseAddress, parseCidr } from "../../../rules/model/address.ts";

Deno.test("addresses are read as Kubernetes reads them, and written one way", () => {
  const cases = {
    "10.0.0.1": "10.0.0.1",
    "010.001.000.010": "10.1.0.10",
    " 10.0.0.1 ": "10.0.0.1",
    "FD00:0:0:0::01": "fd00::1",
    "::ffff:10.0.0.010": "10.0.0.10",
  };
  for (const [text, want] of Object.entries(cases)) assert.equal(parseAddress(text), want, text);
});

Deno.test("what only a C library would take for an address is none", () => {
  for (const text of ["", "10.1", "0x0a.0.0.1", "167772161", "10.0.0.256", "fe80::1%eth0", "web"]) {
    assert.equal(parseAddress(text), undefined, text);
  }
});

Deno.test("a range loses its spaces and host bits", () => {
  const cases = {
    " 10.250.0.49/29 ": "10.250.0.48/29",
    "10.1.2.3/0": "0.0.0.0/0",
    "fd00::1:2/112": "fd00::1:0/112",
    "::ffff:10.1.2.3/120": "10.1.2.0/24",
    "10.0.0.0/33": undefined,
    "10.0.0.0": undefined,
    "fd00::/129": undefined,
  };
  for (const [text, want] of Object.entries(cases)) assert.equal(parseCidr(text), want, text);
});

Deno.test("a range contains the addresses of its own family that share its prefix", () => {
  const cases = [
    ["10.244.1.0/24", "10.244.1.9", true],
    ["10.244.1.0/24", "10.244.10.9", false],
    ["10.244.0.0/14", "10.247.0.1", true],
    ["10.244.0.0/14", "10.248.0.1", false],
    ["10.0.0.1/32", "10.0.0.1", true],
    ["10.0.0.1/32", "10.0.0.10", false],
    ["0.0.0.0/0", "203.0.113.1", true],
    ["0.0.0.0/0", "fd00::1", false],
    ["fd00::/64", "fd00::1", true],
  ];
  for (const [cidr, ip, want] of cases) assert.equal(cidrContains(cidr, ip), want, `${cidr} ${ip}`);
});

Deno.test("unspecified, loopback and multicast addresses are not unicast", () => {
  const all = ["0.0.0.0", "127.0.0.2", "224.0.0.1", "::", "::1", "ff02::1", "22.4.0.1", "ff::1"];
  assert.deepEqual(all.filter(isUnicast), ["22.4.0.1", "ff::1"]);
});
