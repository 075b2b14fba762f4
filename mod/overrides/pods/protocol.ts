/** `GET /pods?uid=A&uid=B` on the health port: both the question and the answer. */
import * as z from "zod/mini";
import { joinHostPort } from "../../../rules/model/mod.ts";
import type { NodeReport, PodReport } from "../../../rules/select/mod.ts";
import { jsonResponse, textResponse } from "../../serve/http.ts";
import type { Destination } from "../../serve/tcp.ts";
import { ADDRESS } from "../../sources/sandboxes/copy.ts";

export const MAX_UIDS = 128;
const MAX_ANSWER_BYTES = 1024 * 1024;

const ANSWER = z.object({
  node: z.string(),
  rebooted: z.boolean(),
  pods: z.record(
    z.string(),
    z.object({
      addresses: z.array(ADDRESS),
      silent: z.optional(z.array(z.object({ address: z.string(), port: z.number() }))),
    }),
  ),
});

export function answerPods(
  request: Request,
  about: Omit<NodeReport, "pods">,
  reportOf: (uid: string) => PodReport | undefined,
): Response {
  const uids = new URL(request.url).searchParams.getAll("uid").flatMap((each) => each.split(","));
  if (uids.length > MAX_UIDS) return textResponse(`ask about ${MAX_UIDS} UIDs at most\n`, 400);
  const pods = Object.fromEntries(uids.map((uid) => [uid, reportOf(uid)]));
  return jsonResponse(JSON.stringify({ ...about, pods }));
}

/** Throws with the reason where there is no answer, or it is not that node's. */
export async function askForPods(
  { address, port }: Destination,
  node: string,
  uids: readonly string[],
  client: Deno.HttpClient,
  signal: AbortSignal,
): Promise<NodeReport> {
  const query = new URLSearchParams(uids.map((uid) => ["uid", uid]));
  const url = `http://${joinHostPort(address, port)}/pods?${query}`;
  const response = await fetch(url, { client, signal, redirect: "manual" });
  if (response.status !== 200) {
    await response.body?.cancel();
    throw new Error(`it answers with status ${response.status}`);
  }
  let bytes = 0;
  const bounded = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, out): void {
      if ((bytes += chunk.length) > MAX_ANSWER_BYTES) throw new Error("its answer is over 1 MiB");
      out.enqueue(chunk);
    },
  });
  const json = await new Response(response.body?.pipeThrough(bounded, { signal })).json();
  const report = ANSWER.safeParse(json).data;
  if (!report) throw new Error("its answer is not a list of pods");
  if (report.node !== node) throw new Error("another node answers at its address");
  return report;
}
