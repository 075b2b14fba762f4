/** Strikes credentials out of text: those that are known, and whatever has the look of one. */

const STRUCK = "[redacted]";
/** A message may quote just the start of a long secret. */
const TELLING_START = 16;

/** What the first group matches stays. */
const PATTERNS: readonly RegExp[] = [
  // What a plugin prints, and arguments that were written into its command, may be anything.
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
    const starts = forms.filter(({ length }) => length > 2 * TELLING_START)
      .map((form) => `${RegExp.escape(form.slice(0, TELLING_START))}[\\w.~+/=-]*`);
    const wholes = forms.sort((a, b) => b.length - a.length).map(RegExp.escape);
    if (forms.length) this.#known = new RegExp([...new Set([...wholes, ...starts])].join("|"), "g");
  }

  /** One message, which may span lines. */
  message(text: string): string {
    // The patterns come first, since a short secret might be part of the words that they go by.
    const plain = PATTERNS.reduce((rest, pattern) => rest.replace(pattern, `$1${STRUCK}`), text)
      .replace(/[\w+=-]{32,}/g, (word) => looksRandom(word) ? STRUCK : word);
    return this.#known ? plain.replace(this.#known, STRUCK) : plain;
  }

  lines(text: string): string {
    return text.split("\n").map((line) => this.message(line)).join("\n");
  }

  json(value: unknown): string {
    const strike = (_: string, each: unknown): unknown =>
      typeof each === "string" ? this.message(each) : each;
    return `${JSON.stringify(value, strike, 2)}\n`;
  }
}

/** Kubernetes' names have no capitals, and the hashes in chains' names no small letters. */
function looksRandom(word: string): boolean {
  return /\d/.test(word) && (word.match(/[a-z][A-Z]/g)?.length ?? 0) >= 3;
}
