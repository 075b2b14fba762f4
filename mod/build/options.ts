/** Parses the command line that the `build` and `release` tasks share. */
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { configError, describeError } from "../log/mod.ts";
import type { BuildOptions } from "./program.ts";
import { parseTarget } from "./target.ts";

const USAGE = `Options:
  --target x86_64|aarch64  the node's architecture (default: this machine's)
  --out FOLDER             where to write (default: dist)
  --require-compiled       fail, rather than fall back to the portable form
  --portable               do not try deno compile
  --image                  release only: also write the container image, with buildah or podman`;

const FLAGS = {
  "target": { type: "string" },
  "out": { type: "string", default: "dist" },
  "require-compiled": { type: "boolean" },
  "portable": { type: "boolean" },
  "image": { type: "boolean" },
  "help": { type: "boolean", short: "h" },
} as const;

function failWithUsage(message: string): never {
  throw configError(message, `\n${USAGE}`);
}

export interface Options extends BuildOptions {
  readonly image: boolean;
}

export function parseOptions(args: string[], task: "build" | "release" = "build"): Options {
  let values;
  try {
    values = parseArgs({ args, options: FLAGS }).values;
  } catch (error) {
    failWithUsage(describeError(error));
  }
  if (values.help) {
    console.log(USAGE);
    Deno.exit(0);
  }
  if (values.portable && values["require-compiled"]) {
    failWithUsage("--portable and --require-compiled exclude each other");
  }
  if (values.image && task !== "release") failWithUsage("--image goes with `deno task release`");
  return {
    image: values.image ?? false,
    architecture: parseTarget(values.target),
    folder: resolve(values.out),
    form: values.portable ? "portable" : values["require-compiled"] ? "compiled" : undefined,
  };
}
