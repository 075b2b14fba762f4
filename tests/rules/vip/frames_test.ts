import assert from "node:assert/strict";
import * as fc from "fast-check";
import { addressFromBytes, familyOf } from "../../../rules/model/mod.ts";
import { checksum, word } from "../../../rules/packet/ethernet.ts";
import {
  encodeGratuitous,
  encodeSolicitation,
  parseClaim,
} from "../../../rules/packet/neighbour.ts";
import { ADDRESSES_PER_ADVERT, encodeAdvert, parseAdvert } from "../../../rules/vip/mod.ts";

const MAC = "02:00:00:00:00:10";
const RUNS = { numRuns: 20_000 };
const byte = fc.nat(255);
const addressOf = (length) =>
  fc.uint8Array({ minLength: length, maxLength: length }).map(addressFromBytes);
const adverts = fc.constantFrom(4, 16).chain((length) =>
  fc.record({
    mac: fc.constant(MAC),
    source: addressOf(length),
    node: fc.option(fc.stringMatching(/^[a-z0-9][-a-z0-9.]{0,252}$/), { nil: undefined }),
    routerId: byte,
    priority: byte,
    intervalMs: fc.nat(4095).map((centiseconds) => centiseconds * 10),
    addresses: fc.array(addressOf(length), { maxLength: 4 }),
  }, { noNullPrototype: true })
);
const announcements = fc.constantFrom(4, 16).chain(addressOf)
  .map((address) => encodeGratuitous({ mac: MAC, address }, address));
const SAMPLE = {
  mac: MAC,
  source: "10.0.0.1",
  routerId: 7,
  priority: 5,
  intervalMs: 100,
  addresses: ["10.0.0.9"],
};

/** Checks that whatever is parsed is well formed, and no larger than the frame. */
function assertWellFormed(frame) {
  const [advert, claim] = [parseAdvert(frame), parseClaim(frame)];
  assert.ok(!(advert && claim));
  for (const { mac } of [advert, claim].filter(Boolean)) {
    assert.match(mac, /^.[02468ace](:\w\w){5}$/);
  }
  const addresses = advert ? [advert.source, ...advert.addresses] : claim ? [claim.address] : [];
  for (const address of addresses) assert.match(address, /^(\d+\.){3}\d+$|^[\da-f:]+$/);
  assert.ok(addresses.length * 4 <= frame.length);
  assert.match(advert?.node ?? "", /^[-a-z0-9.]{0,253}$/);
}

/** Corrects the checksums, so that the damage reaches the code that parses the fields. */
function fixChecksums(frame) {
  const isV4 = frame[12] === 8;
  const [start, size] = isV4 ? [34, 4] : [54, 16];
  const protocol = frame[isV4 ? 23 : 20];
  const at = start + (protocol === 112 ? 6 : 2);
  if (frame[13] === 6 || frame.length < at + 2) return;
  const length = isV4 ? frame[16] * 256 + frame[17] - 20 : frame[18] * 256 + frame[19];
  const payload = frame.subarray(start, start + length);
  frame.set([0, 0], at);
  const ends = frame.subarray(start - 2 * size, start);
  frame.set(word(checksum(ends, word(protocol), word(payload.length), payload)), at);
  if (!isV4) return;
  frame.set([0, 0], 24);
  frame.set(word(checksum(frame.subarray(14, 34))), 24);
}

Deno.test("an advertisement reads back as it was written", async () => {
  await fc.assert(
    fc.property(adverts, (advert) => assert.deepEqual(parseAdvert(encodeAdvert(advert)), advert)),
  );
});

Deno.test("any bytes, and any damage to a real frame, give a well-formed result or none", async () => {
  await fc.assert(
    fc.property(fc.uint8Array({ maxLength: 200, size: "max" }), assertWellFormed),
    RUNS,
  );
  let accepted = 0;
  const frames = fc.oneof(adverts.map(encodeAdvert), announcements);
  const edits = fc.array(fc.tuple(fc.nat(100), byte), { minLength: 1, maxLength: 4 });
  await fc.assert(
    fc.property(frames, edits, fc.option(fc.nat(120), { freq: 2 }), (whole, changes, length) => {
      const frame = whole.slice(0, length ?? undefined);
      for (const [at, value] of changes) frame[at] = value;
      fixChecksums(frame);
      assertWellFormed(frame);
      if (parseAdvert(frame) ?? parseClaim(frame)) accepted++;
    }),
    RUNS,
  );
  assert.ok(accepted > RUNS.numRuns / 10, "The damage must get past the first checks");
});

Deno.test("an advertisement that was routed, fragmented, damaged or miscounted is rejected", () => {
  const changed = (at, value, fix = true) => {
    const frame = encodeAdvert(SAMPLE);
    frame[at] = value;
    if (fix) fixChecksums(frame);
    return parseAdvert(frame);
  };
  assert.equal(changed(36, 6).priority, 6);
  const cases = { ttl: [22, 254], fragment: [20, 0x20], count: [37, 2], version: [34, 0x41] };
  for (const [name, edit] of Object.entries(cases)) assert.equal(changed(...edit), undefined, name);
  assert.equal(changed(36, 6, false), undefined);
});

Deno.test("an invalid node name is left out, and the largest advertisement fits any link", () => {
  const named = [...encodeAdvert(SAMPLE), ...new TextEncoder().encode("edgeproxy=a\x1b[2J")];
  assert.deepEqual(parseAdvert(Uint8Array.from(named)), { ...SAMPLE, node: undefined });
  const addresses = Array(ADDRESSES_PER_ADVERT + 1).fill("fd00::1");
  const largest = encodeAdvert({ ...SAMPLE, source: "fe80::1", node: "n".repeat(253), addresses });
  assert.ok(largest.length - 14 <= 1280);
});

Deno.test("an announcement claims an address, and a probe does not", () => {
  for (const address of ["10.0.0.9", "fd00::9"]) {
    const from = { mac: MAC, address: familyOf(address) === "ip" ? "10.0.0.1" : "fe80::1" };
    assert.deepEqual(parseClaim(encodeGratuitous(from, address)), { mac: MAC, address });
    assert.equal(parseClaim(encodeSolicitation(from, address)), undefined);
  }
});
