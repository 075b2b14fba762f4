import assert from "node:assert/strict";
import { FAMILIES } from "../../lab/mod.ts";
import { manyClients, range } from "./expect.ts";

export const STICKY = { sessionAffinity: "ClientIP" };

/**
 * Returns a function that connects from `count` addresses of each family and lists who answered.
 */
export async function stickyClients(lab, count = 24) {
  const client = await manyClients(lab);
  return async (target, options) => {
    const answers = [];
    for (const family of FAMILIES) {
      for (const n of range(count)) {
        const who = await lab.connect("ext", target, {
          ...options,
          family,
          source: client(n)[family],
        });
        assert.match(
          who,
          /^[ab]\d/,
          `Client ${n} of IPv${family} to ${JSON.stringify([target, options])}: ${who}`,
        );
        answers.push(who);
      }
    }
    return answers;
  };
}

export const distinct = (answers) => [...new Set(answers)].sort();
