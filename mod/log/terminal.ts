/** What commands print for a person: 80 columns, and colour only on a terminal. */
import { toJson } from "./json.ts";
import { escapeControls } from "./mod.ts";

export const WIDTH = 80;

const STYLES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, cyan: 36 } as const;
export type Style = keyof typeof STYLES;

/**
 * A placeholder for ESC until `print`. Text from outside cannot guess it, and so cannot forge a
 * colour.
 */
const OWN_ESCAPE = `\x1b${Math.random()}`;

/** Apply it last, and only for `print`: `wrap` and `table` would escape the colour codes. */
export function paint(style: Style, text: string): string {
  const wanted = Deno.stdout.isTerminal() && !Deno.noColor && Deno.env.get("TERM") !== "dumb";
  return wanted ? `${OWN_ESCAPE}[${STYLES[style]}m${text}${OWN_ESCAPE}[0m` : text;
}

/** Breaks at spaces, and inside a word only where it is longer than a line. */
export function wrap(text: string, width = WIDTH): string[] {
  const lines: string[] = [];
  let rest = escapeControls(text);
  while (rest.length > width) {
    const space = rest.lastIndexOf(" ", width);
    const end = space > 0 ? space : width;
    lines.push(rest.slice(0, end).trimEnd());
    rest = rest.slice(end).trimStart();
  }
  return [...lines, rest];
}

/** Returns `label`, and `text` wrapped in the columns to the right of it. */
export function hang(label: string, text: string, style?: Style): string[] {
  const [first, ...rest] = wrap(text, WIDTH - label.length);
  const indent = " ".repeat(label.length);
  return [(style ? paint(style, label) : label) + first, ...rest.map((line) => indent + line)];
}

/** Wraps a shell command with backslashes, so that it can still be pasted. */
export function shellCommand(command: string, indent: number): string[] {
  const lines = wrap(command, WIDTH - indent - 4);
  return lines.map((line, i) => {
    const start = " ".repeat(i ? indent + 2 : indent);
    return start + line + (i < lines.length - 1 ? " \\" : "");
  });
}

/**
 * Lays out aligned columns. The widest are narrowed, and their cells wrapped, until the table fits.
 */
export function table(header: readonly string[], rows: readonly (readonly string[])[]): string[] {
  const gap = "  ";
  const widths = header.map((title, column) =>
    rows.reduce(
      (widest, row) => Math.max(widest, escapeControls(row[column] ?? "").length),
      title.length,
    )
  );
  const room = WIDTH - gap.length * (header.length - 1);
  while (widths.reduce((sum, width) => sum + width, 0) > room) {
    widths[widths.indexOf(Math.max(...widths))]--;
  }
  const layOut = (row: readonly string[]): string[] => {
    const cells = widths.map((width, column) => wrap(row[column] ?? "", width));
    return Array.from(
      { length: Math.max(...cells.map((cell) => cell.length)) },
      (_, line) => cells.map((cell, i) => (cell[line] ?? "").padEnd(widths[i])).join(gap).trimEnd(),
    );
  };
  return [...layOut(header).map((line) => paint("bold", line)), ...rows.flatMap(layOut)];
}

/**
 * Prints each string as one line. A newline within it is escaped like any other control character.
 */
export function print(lines: readonly string[]): void {
  const safe = lines.map((line) => `${line.split(OWN_ESCAPE).map(escapeControls).join("\x1b")}\n`);
  let bytes = new TextEncoder().encode(safe.join(""));
  try {
    while (bytes.length) bytes = bytes.subarray(Deno.stdout.writeSync(bytes));
  } catch (error) {
    // The reader has closed the pipe, as `head` does. That is no error.
    if (!(error instanceof Deno.errors.BrokenPipe)) throw error;
  }
}

export function printJson(value: unknown): void {
  print(toJson(value, 2).split("\n"));
}
