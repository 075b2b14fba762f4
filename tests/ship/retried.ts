import { sleep } from "../lab/until.ts";

const TRIES = 3;

/** Retries a step that downloads something, and so may fail by chance. */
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
