/** All that one manifest file holds, and all that is wrong with it. */
import { type ClusterObject, type Kind, KINDS } from "../../../rules/model/mod.ts";
import { closest } from "../../config/suggest.ts";
import { readTextFile } from "../../files/text_file.ts";
import { configError, OperatorError } from "../../log/mod.ts";
import { type Document, parseDocuments } from "./documents.ts";
import { type FieldPath, lineOf } from "./lines.ts";
import { badField, FieldError, objectFromManifest, valueAt } from "./objects.ts";

export const MAX_FILE_BYTES = 64 * 1024 * 1024;
const MAX_FAULTS = 20;
const SERVICE_NAME_PATH = ["metadata", "labels", "kubernetes.io/service-name"];

const API_VERSIONS: Record<Kind, string> = {
  Service: "v1",
  EndpointSlice: "discovery.k8s.io/v1",
  Node: "v1",
  ServiceCIDR: "networking.k8s.io/v1",
};

export function idOf({ kind, key }: Pick<ClusterObject, "kind" | "key">): string {
  return `${kind} ${key}`;
}

export function emptyFileFault(path: string): OperatorError {
  return configError(
    `Cannot read ${path}:1: the file is empty`,
    "Write its objects again; to remove them, delete the file or write an empty List",
  );
}

export class ManifestFile {
  /** By `idOf`. */
  readonly objects = new Map<string, ClusterObject>();
  readonly faults: OperatorError[] = [];
  readonly warnings: string[] = [];
  documentCount = 0;
  /** The ids of objects that have a fault. */
  readonly #faulty = new Set<string>();
  /** Some part could not be read far enough to tell which object it is. */
  #hasUnknownPart = false;

  constructor(readonly path: string, private readonly nodeName: string) {
    try {
      const text = readTextFile(path, MAX_FILE_BYTES);
      if (!text.trim()) throw emptyFileFault(path);
      for (const document of parseDocuments(text)) {
        this.documentCount++;
        if ("value" in document) this.#take(document, [], document.value);
        else this.#fault(() => document.line, document.reason, document.mend);
      }
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      this.markUnreadable(error);
    }
  }

  markUnreadable(fault: OperatorError): void {
    this.faults.push(fault);
    this.#hasUnknownPart = true;
  }

  /** Whether this object may be missing only because of a fault. */
  mayHide(id: string): boolean {
    return this.#hasUnknownPart || this.#faulty.has(id);
  }

  /** The items of a `ServiceList` have no kind of their own, hence `impliedKind`. */
  #take(document: Document, at: FieldPath, value: unknown, impliedKind?: string): void {
    const kind = valueAt(value, ["kind"]) ?? impliedKind;
    let id: string | undefined;
    let isOtherNode = false;
    try {
      if (Array.isArray(value)) return this.#takeItems(document, at, value);
      if (typeof kind !== "string" || !/^[a-z][-a-z0-9]*$/i.test(kind)) {
        throw badField(["kind"], kind, "Give each object its kind, or move the file elsewhere");
      }
      const listed = /^(.*)List$/i.exec(kind)?.[1];
      const ourKind = recognise(listed ?? kind, valueAt(value, ["apiVersion"]));
      if (listed === "" || listed && ourKind) {
        const items = valueAt(value, ["items"]);
        if (items === null) return;
        if (!Array.isArray(items)) throw badField(["items"], items, "Give a list, or [] for none");
        return this.#takeItems(document, [...at, "items"], items, ourKind);
      }
      if (!ourKind) return;
      const name = valueAt(value, ["metadata", "name"]);
      isOtherNode = ourKind === "Node" && typeof name === "string" && name !== this.nodeName;
      id = identify(ourKind, value);
      this.#takeObject(ourKind, id, value);
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      const subject = id ?? (typeof kind === "string" && kind ? `this ${kind}` : "this object");
      const line = (): number => lineOf(document, [...at, ...error.path]);
      // Its labels are all that is wanted of it, which is no reason to refuse the file.
      if (isOtherNode) {
        this.warnings.push(
          `${subject} in ${this.path} is left out: it ${error.message}. ${error.mend}`,
        );
        return;
      }
      // An object that is misnamed now may be any of those that were there before.
      const knownAs = error.path[0] === "metadata" ? undefined : id;
      this.#fault(line, `${subject} ${error.message}`, error.mend, knownAs);
    }
  }

  #takeItems(document: Document, at: FieldPath, items: unknown[], kind?: Kind): void {
    items.forEach((item, i) => this.#take(document, [...at, i], item, kind));
  }

  #takeObject(kind: Kind, id: string | undefined, value: unknown): void {
    const object = objectFromManifest(kind, value);
    if (object) {
      if (this.objects.has(idOf(object))) {
        this.warnings.push(`${id} is in ${this.path} twice, and the later one is used. Remove one`);
      }
      this.objects.set(idOf(object), object);
    } else if (kind === "EndpointSlice" && !valueAt(value, SERVICE_NAME_PATH)) {
      this.warnings.push(
        `${id} in ${this.path} belongs to no Service. Label it ${SERVICE_NAME_PATH[2]}`,
      );
    }
  }

  #fault(line: () => number, reason: string, mend: string, id?: string): void {
    if (id) this.#faulty.add(id);
    else this.#hasUnknownPart = true;
    if (this.faults.length >= MAX_FAULTS) return;
    const message = `Cannot read ${this.path}:${line()}: ${reason}`;
    this.faults.push(configError(message, mend));
  }
}

/** Undefined for other kinds, and for namesakes in other API groups, such as Knative's Service. */
function recognise(kind: string, apiVersion: unknown): Kind | undefined {
  const ours = KINDS.find((each) => each === kind) ?? misspeltKind(kind);
  if (!ours) return;
  const expected = API_VERSIONS[ours];
  const group = groupOf(typeof apiVersion === "string" ? apiVersion : expected);
  if (group !== groupOf(expected)) {
    const isForeign = group.includes(".") &&
      !Object.values(API_VERSIONS).map(groupOf).includes(group);
    if (isForeign || ours !== kind) return;
    throw badField(["apiVersion"], apiVersion, `Write ${expected}`);
  }
  if (ours !== kind) throw badField(["kind"], kind, `Write ${ours}`);
  return ours;
}

/** A slip of the keyboard would otherwise make a Service "another kind", and so remove it. */
function misspeltKind(kind: string): Kind | undefined {
  const meant = closest(kind, [...KINDS, "Pod", "Endpoints"]);
  return KINDS.find((each) => each === meant);
}

function groupOf(apiVersion: string): string {
  return apiVersion.slice(0, Math.max(0, apiVersion.indexOf("/")));
}

function identify(kind: Kind, value: unknown): string | undefined {
  const name = valueAt(value, ["metadata", "name"]);
  const namespace = valueAt(value, ["metadata", "namespace"]) || "default";
  if (typeof name !== "string" || typeof namespace !== "string") return;
  const isNamespaced = kind === "Service" || kind === "EndpointSlice";
  return idOf({ kind, key: isNamespaced ? `${namespace}/${name}` : name });
}
