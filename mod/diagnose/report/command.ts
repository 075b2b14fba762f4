/** `edgeproxy report`: writes one archive for a support case. */
import { packTar } from "modern-tar";
import { attempt } from "../../async/mod.ts";
import { formatDuration } from "../../config/duration.ts";
import type { Given } from "../../config/given.ts";
import type { Settings } from "../../config/settings.ts";
import { reasonOf } from "../../log/finding.ts";
import {
  configError,
  describeError,
  escapeControls,
  escapeLines,
  OperatorError,
} from "../../log/mod.ts";
import { print } from "../../log/terminal.ts";
import { findEffectiveSettings } from "../effective_settings.ts";
import { nftablesLines } from "./listings.ts";
import { partsOf } from "./parts.ts";
import { Redactor } from "./redact.ts";
import { secretsOf } from "./secrets.ts";

const STANDARD_OUTPUT = "-";
const DESTINATION_FIX =
  "Name a new file in a folder that you can write to, or - for standard output";

export interface ReportOptions {
  readonly file?: string;
  readonly partTimeoutMs: number;
  readonly flags: Given;
  /** The same flags, as they were typed. */
  readonly typedFlags: readonly string[];
}

export async function report(own: Settings, options: ReportOptions): Promise<void> {
  const { partTimeoutMs } = options;
  const effective = await findEffectiveSettings(own, options.flags);
  const mtime = new Date();
  const node = effective.settings.rules.nodeName.replace(/[^a-z\d.-]/g, "_").slice(0, 40);
  const folder = `edgeproxy-report-${node}-${mtime.toISOString().replace(/[-:]|\.\d+/g, "")}`;
  const path = options.file ?? `${folder}.tar.gz`;
  const write = openDestination(path);

  const clusters = [own, effective.settings, effective.agent?.settings ?? own].map((each) =>
    each.cluster
  );
  const secrets = await secretsOf(clusters, partTimeoutMs);
  const redactor = new Redactor(secrets.values);
  const files = new Map<string, string>();
  const notes: string[] = [];
  // Gather the parts one at a time, since the node may have little memory to spare.
  for (const [name, gather] of Object.entries(partsOf(effective, options.typedFlags))) {
    try {
      const part = await within(partTimeoutMs, gather);
      const text = typeof part === "string" ? redactor.lines(part) : redactor.json(part);
      files.set(name, escapeLines(text));
    } catch (error) {
      notes.push(escapeControls(`${name} is missing: ${redactor.message(describeError(error))}`));
    }
  }
  for (const kubeconfig of secrets.unread) {
    notes.push(
      `Cannot read ${escapeControls(kubeconfig)}, so its secrets are redacted only by pattern. ` +
        "Read the archive before you send it",
    );
  }
  files.set("notes.txt", `${notes.join("\n") || "No part is missing."}\n`);

  const archive = await packTar([...files].map(([name, text]) => {
    const body = new TextEncoder().encode(text);
    return { header: { name: `${folder}/${name}`, size: body.length, mode: 0o600, mtime }, body };
  }));
  await write(new Blob([archive as BlobPart]).stream().pipeThrough(new CompressionStream("gzip")));
  if (path !== STANDARD_OUTPUT) print([...notes, `Wrote ${escapeControls(path)}`]);
}

export function printRules(): void {
  print(nftablesLines());
}

async function within<T>(ms: number, work: (signal: AbortSignal) => T | Promise<T>): Promise<T> {
  const late = new AbortController();
  const { promise: timeout, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    reject(new Error(`It took over ${formatDuration(ms)}. Raise --part-timeout to wait longer`));
    late.abort();
  }, ms);
  try {
    return await Promise.race([work(late.signal), timeout]);
  } finally {
    clearTimeout(timer);
  }
}

/** Called before any part is gathered, so that a bad destination is reported at once. */
function openDestination(
  path: string,
): (bytes: ReadableStream<Uint8Array>) => Promise<void> {
  if (path === STANDARD_OUTPUT) {
    if (!Deno.stdout.isTerminal()) {
      return (bytes) => bytes.pipeTo(Deno.stdout.writable, { preventClose: true });
    }
    throw configError(
      "Standard output is a terminal, which would garble the archive",
      "Redirect it to a file, and give kubectl exec no -t",
    );
  }
  const cannot = (error: unknown): OperatorError =>
    new OperatorError(`Cannot write ${path}: ${reasonOf(error)}`, { fix: DESTINATION_FIX });
  let file: Deno.FsFile;
  try {
    // O_EXCL also refuses a symbolic link, even a dangling one.
    file = Deno.openSync(path, { write: true, createNew: true, mode: 0o600 });
  } catch (error) {
    throw cannot(error);
  }
  return (bytes) =>
    bytes.pipeTo(file.writable).catch((error) => {
      attempt(() => Deno.removeSync(path));
      throw cannot(error);
    });
}
