/** A set of the DNS Service's cluster IPs that is kept in a side file. */
import type { StateDirectories } from "../config/settings.ts";
import { SideFile } from "../state/side_file.ts";

export class SavedClusterIPs {
  readonly #file: SideFile<readonly string[]>;
  #all: readonly string[];

  constructor(directories: StateDirectories, name: string) {
    this.#file = new SideFile(
      directories,
      name,
      (all) => all.every((each) => typeof each === "string"),
    );
    this.#all = this.#file.read() ?? [];
  }

  has(clusterIP: string): boolean {
    return this.#all.includes(clusterIP);
  }

  set(clusterIP: string, isMember: boolean): void {
    if (isMember === this.has(clusterIP)) return;
    const others = this.#all.filter((each) => each !== clusterIP);
    this.#file.save(this.#all = isMember ? [...others, clusterIP] : others);
  }

  flush(): Promise<void> {
    return this.#file.flush();
  }
}
