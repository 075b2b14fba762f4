/** Text from outside must not start a line of its own, drive a terminal, or hide or reorder text. */

const BEYOND_ASCII = /[^ -~]+/g;
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** As JSON spells them, so a line of JSON keeps its value. */
export function escapeControls(text: string): string {
  // Most text is ASCII, and never needs Unicode's tables.
  return text.replace(BEYOND_ASCII, (run) => run.replace(INVISIBLE, spellOut));
}

/** Keeps tabs and newlines, which JSON never has inside a string. */
export function escapeLines(text: string): string {
  return text.replace(/[^\t\n]+/g, escapeControls);
}

/** By UTF-16 unit, so an astral character becomes a pair. */
function spellOut(character: string): string {
  return character.split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
}
