import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { configError, describeError } from "../log/mod.ts";
import type { BuildOptions } from "./program.ts";
import { parseTarget } from "./target.ts";

const USAGE = `Options:
  --target x86_64|aarch64  the node's architecture (default: this machine's)
  --out FOLDER             where to write (default: dist)
  --require-compiled       fail, rather than fall back to the portable form
  --portable               do not try deno compile`;

const FLAGS = {
  "target": { type: "string" },
  "out": { type: "string", default: "dist" },
  "require-compiled": { type: "boolean" },
  "portable": { type: "boolean" },
  "help": { type: "boolean", short: "h" },
} as const;

function misuse(message: string): never {
  throw configError(message, `\n${USAGE}`);
}

/** The command line that `build` and `release` share. */
export function parseOptions(args: string[]): BuildOptions {
  let values;
  try {
    values = parseArgs({ args, options: FLAGS }).values;
  } catch (error) {
    misuse(describeError(error));
  }
  if (values.help) {
    console.log(USAGE);
    Deno.exit(0);
  }
  if (values.portable && values["require-compiled"]) {
    misuse("--portable and --require-compiled exclude each other");
  }
  return {
    architecture: parseTarget(values.target),
    folder: resolve(values.out),
    form: values.portable ? "portable" : values["require-compiled"] ? "compiled" : undefined,
  };
}
