/**
 * Escapes text from outside, which must not forge a line, drive a terminal, or hide or reorder
 * text.
 */

const BEYOND_ASCII = /[^ -~]+/g;
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** Escapes control and invisible characters as JSON does, so a line of JSON keeps its meaning. */
export function escapeControls(text: string): string {
  // Most text is ASCII, and never needs Unicode's tables.
  return text.replace(BEYOND_ASCII, (run) => run.replace(INVISIBLE, spellOut));
}

/** Keeps tabs and newlines, which JSON never has inside a string. */
export function escapeLines(text: string): string {
  return text.replace(/[^\t\n]+/g, escapeControls);
}

/** Each UTF-16 unit is escaped by itself, so a character beyond U+FFFF becomes a surrogate pair. */
function spellOut(character: string): string {
  return character.split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
}
