/** Redacts credentials from text: both the known ones, and anything that looks like one. */

const REDACTED = "[redacted]";
/** A message may quote only the start of a long secret, so a prefix this long is redacted. */
const PREFIX_LENGTH = 16;

/**
 * In each pattern, the text of the first group is kept and the rest is redacted. The first four
 * match the words of edgeproxy's own messages, which a journal has from earlier releases too. So
 * those words must not change.
 */
const PATTERNS: readonly RegExp[] = [
  // A credential plugin's output, and any arguments written into its command, could be any secret.
  /(credential plugin \S+ )(?!failed: ).*?(?= failed: )/gs,
  /(credential plugin .*? failed: exit status -?\d+: ).*/gs,
  // The YAML parser names an unknown tag or alias, which may be a password that lacks its quotes.
  /(Kubeconfig .*?, line \d+: ).*?(?=\. Make it valid|$)/gs,
  /((?:\.server|master|api-?servers) (?:is|cannot be) )\\?["[].*["\]]/gi,
  /()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)/gs,
  /(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}/g,
  /()\beyJ[\w-]+\.[\w.-]+/g,
  /(\b[a-z][a-z\d]{1,7}:\/\/)[^\s"]*(?=@)/g,
  /(\bhttps?:\/\/[^\s"?]*\?)[^\s"]+/g,
];

export class Redactor {
  readonly #known?: RegExp;

  constructor(secrets: Iterable<string>) {
    const forms = [...secrets].flatMap((secret) => [
      secret,
      JSON.stringify(secret).slice(1, -1),
      encodeURIComponent(secret.toWellFormed()),
      new TextEncoder().encode(secret).toBase64({ omitPadding: true }),
    ]);
    const starts = forms.filter(({ length }) => length > 2 * PREFIX_LENGTH)
      .map((form) => `${RegExp.escape(form.slice(0, PREFIX_LENGTH))}[\\w.~+/=-]*`);
    const wholes = forms.sort((a, b) => b.length - a.length).map(RegExp.escape);
    if (forms.length) this.#known = new RegExp([...new Set([...wholes, ...starts])].join("|"), "g");
  }

  /** Redacts one message, which may span several lines. */
  message(text: string): string {
    // Apply the patterns first, since a short secret might be part of the words that they match on.
    const plain = PATTERNS.reduce((rest, pattern) => rest.replace(pattern, `$1${REDACTED}`), text)
      .replace(/[\w+=-]{32,}/g, (word) => looksRandom(word) ? REDACTED : word);
    return this.#known ? plain.replace(this.#known, REDACTED) : plain;
  }

  lines(text: string): string {
    return text.split("\n").map((line) => this.message(line)).join("\n");
  }

  json(value: unknown): string {
    const redact = (_: string, each: unknown): unknown =>
      typeof each === "string" ? this.message(each) : each;
    return `${JSON.stringify(value, redact, 2)}\n`;
  }
}

/**
 * Kubernetes names have no upper case and the hashes in chain names no lower case, so neither
 * matches.
 */
function looksRandom(word: string): boolean {
  return /\d/.test(word) && (word.match(/[a-z][A-Z]/g)?.length ?? 0) >= 3;
}
