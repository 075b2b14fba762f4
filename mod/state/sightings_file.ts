/** Keeps over a reboot which interface had each of the Node's addresses. */
import type { Sighting, Sightings } from "../../rules/model/mod.ts";
import { SIGHTINGS_FILE } from "./files.ts";
import { SideFile } from "./side_file.ts";

export class SightingsFile extends SideFile<Sightings> {
  constructor(directory: string) {
    super(directory, SIGHTINGS_FILE, (all) => all === null || all.every(isSighting));
  }
}

function isSighting({ address, interface: name = "", beside = [] }: Sighting): boolean {
  return Array.isArray(beside) &&
    [address, name, ...beside].every((each) => typeof each === "string");
}
