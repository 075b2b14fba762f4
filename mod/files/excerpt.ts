/** Shortens text that a message quotes from a file, where one value may be as long as the file. */
export function excerpt(text: string, most: number = 200): string {
  return text.length > most ? `${text.slice(0, most)}...` : text;
}
