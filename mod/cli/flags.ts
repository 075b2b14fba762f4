/**
 * Splits arguments by the syntax of Go's pflag, so that kube-proxy's flags work unchanged in
 * existing manifests and units.
 */
import { closest } from "../config/suggest.ts";
import type { ValueType } from "../config/value_types.ts";
import { configError } from "../log/mod.ts";

export const SEE_HELP = "See edgeproxy --help";

export interface FlagSyntax {
  readonly flag?: string;
  readonly short?: string;
  readonly type: ValueType<unknown>;
}

export interface SplitArguments {
  /** The unparsed value of each flag, by its long name. */
  readonly flags: ReadonlyMap<string, string>;
  readonly words: readonly string[];
}

export function splitArguments(
  args: readonly string[],
  known: readonly FlagSyntax[],
): SplitArguments {
  const flags = new Map<string, string>();
  const words: string[] = [];
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (arg === "--") words.push(...rest.splice(0));
    else if (!/^-./s.test(arg)) words.push(arg);
    else {
      const [{ flag = "", type }, attached] = identify(arg, known);
      const text = attached ?? (type.placeholder ? rest.shift() : "true");
      if (text === undefined) throw configError(`--${flag} needs a value`, `Give ${type.expected}`);
      flags.set(flag, type.repeats && flags.has(flag) ? `${flags.get(flag)},${text}` : text);
    }
  }
  return { flags, words };
}

/**
 * Reads `--name`, `--name=value`, `-n`, `-n=value` or `-nvalue`. An underscore counts as a dash.
 */
function identify(arg: string, known: readonly FlagSyntax[]): [FlagSyntax, string | undefined] {
  const [, typed, value] = /^(-+[^=]*)(?:=(.*))?$/s.exec(arg)!;
  const name = typed.replace(/^--?/, "").replaceAll("_", "-");
  const isLong = typed.startsWith("--");
  const exact = known.find(({ flag, short }) => name === (isLong ? flag : short));
  if (exact) return [exact, value];
  const names = known.flatMap(({ flag }) => flag ?? []);
  const short = known.find(({ short, type }) => short === arg[1] && type.placeholder);
  if (short && !names.includes(name)) return [short, arg.slice(2)];
  const meant = closest(name, names);
  throw configError(`Unknown flag ${typed}`, meant ? `Did you mean --${meant}?` : SEE_HELP);
}
