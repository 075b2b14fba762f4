/** For a message that quotes a file, in which one value may be as long as the file is. */
export function excerpt(text: string, most: number = 200): string {
  return text.length > most ? `${text.slice(0, most)}...` : text;
}
