import { sleep } from "../lab/until.ts";

const TRIES = 3;

/** For steps that download. */
export async function retried(what, step) {
  for (let tried = 1;; tried++) {
    try {
      return await step();
    } catch (error) {
      if (tried === TRIES) throw error;
      console.log(`${what} failed, and is tried again:\n${error.message.slice(-1000)}`);
      await sleep(5000 * tried);
    }
  }
}
