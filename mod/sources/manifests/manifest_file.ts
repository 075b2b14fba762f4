/** Reads one manifest file into its objects, errors and warnings. */
import { type ClusterObject, type Kind, KINDS } from "../../../rules/model/mod.ts";
import type { Pacer, Steps } from "../../async/pacer.ts";
import { closest } from "../../config/suggest.ts";
import { excerpt } from "../../files/excerpt.ts";
import { readLongTextFile } from "../../files/text_file.ts";
import { configError, OperatorError } from "../../log/mod.ts";
import {
  type Document,
  DocumentParser,
  LongList,
  splitDocuments,
  UnreadableDocument,
} from "./documents.ts";
import { type DocumentText, type FieldPath, lineOf } from "./lines.ts";
import { badField, FieldError, objectFromManifest, valueAt } from "./objects.ts";

export const MAX_FILE_BYTES = 64 * 1024 * 1024;
/** At most this many errors, and this many warnings, are reported for each file. */
export const MAX_REPORTED = 20;
/** Reading stops at this many unidentifiable parts, because the file cannot be a manifest. */
const MAX_UNKNOWN_PARTS = 10_000;
/** This is longer than any valid kind, namespace and name together. */
const MAX_SUBJECT_LENGTH = 530;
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
  textLength = 0;
  /** The ids of objects that have a fault. */
  readonly #faulty = new Set<string>();
  /** Counts the parts that could not be read far enough to tell which object they are. */
  #unknownParts = 0;
  /**
   * The objects of the current document. All are discarded if a later piece of it is unreadable.
   */
  #taken: ClusterObject[] = [];

  private constructor(readonly path: string, private readonly nodeName: string) {}

  static async read(path: string, nodeName: string, pacer: Pacer): Promise<ManifestFile> {
    const file = new ManifestFile(path, nodeName);
    try {
      const text = await readLongTextFile(path, MAX_FILE_BYTES, pacer);
      file.textLength = text.length;
      if (!/\S/.test(text)) throw emptyFileFault(path);
      await pacer.run(file.#takeText(text));
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      file.markUnreadable(error);
    }
    return file;
  }

  markUnreadable(fault: OperatorError): void {
    this.faults.push(fault);
    this.#unknownParts++;
  }

  /** Whether an error in the file could be the only reason that this object is missing. */
  mayHide(id: string): boolean {
    return this.#unknownParts > 0 || this.#faulty.has(id);
  }

  *#takeText(text: string): Steps {
    const parser = new DocumentParser();
    for (const document of splitDocuments(text)) {
      if (document) yield* this.#takeDocument(document, parser);
      if (parser.isExhausted || this.#unknownParts >= MAX_UNKNOWN_PARTS) return;
      yield;
    }
  }

  *#takeDocument(text: DocumentText, parser: DocumentParser): Steps {
    try {
      const document = yield* parser.parse(text);
      if (document.value === null) return;
      yield;
      yield* this.#take(document, [], document.value);
      for (const object of this.#taken) {
        const id = idOf(object);
        if (this.objects.has(id)) {
          this.#warn(`${id} is in ${this.path} twice, and the later one is used. Remove one`);
        }
        this.objects.set(id, object);
        yield;
      }
    } catch (error) {
      if (!(error instanceof UnreadableDocument)) throw error;
      this.#fault(() => error.line, error.message, error.fix);
    }
    this.#taken = [];
    this.documentCount++;
  }

  /** The items of a `ServiceList` have no kind of their own, hence `impliedKind`. */
  *#take(document: Document, at: FieldPath, value: unknown, impliedKind?: string): Steps {
    const kind = valueAt(value, ["kind"]) ?? impliedKind;
    let id: string | undefined;
    let isOtherNode = false;
    try {
      if (Array.isArray(value)) return yield* this.#takeItems(document, at, value);
      if (typeof kind !== "string" || !/^[a-z][-a-z0-9]*$/i.test(kind)) {
        throw badField(["kind"], kind, "Give each object its kind, or move the file elsewhere");
      }
      const listed = /^(.*)List$/i.exec(kind)?.[1];
      const ourKind = recognise(listed ?? kind, valueAt(value, ["apiVersion"]));
      if (listed === "" || listed && ourKind) {
        const items = valueAt(value, ["items"]);
        if (items === null) return;
        if (!Array.isArray(items)) throw badField(["items"], items, "Give a list, or [] for none");
        return yield* this.#takeItems(document, [...at, "items"], items, ourKind);
      }
      if (!ourKind) return;
      const name = valueAt(value, ["metadata", "name"]);
      isOtherNode = ourKind === "Node" && typeof name === "string" && name !== this.nodeName;
      id = identify(ourKind, value);
      this.#takeObject(ourKind, id, value);
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      const subject = id ??
        (typeof kind === "string" && kind ? `this ${excerpt(kind, 80)}` : "this object");
      const line = (): number => lineOf(document, [...at, ...error.path]);
      // Only the labels of another Node are used, so an error in it is no reason to refuse the
      // file.
      if (isOtherNode) {
        this.#warn(
          `${subject} in ${this.path} is left out: it ${error.message}. ${error.fix}`,
        );
        return;
      }
      // An object with invalid metadata could be any of those that the file had before.
      const knownAs = error.path[0] === "metadata" ? undefined : id;
      this.#fault(line, `${subject} ${error.message}`, error.fix, knownAs);
    }
  }

  *#takeItems(document: Document, at: FieldPath, items: unknown[], kind?: Kind): Steps {
    for (const [i, item] of items.entries()) {
      if (item instanceof LongList) yield* this.#takePieces(item, kind);
      else yield* this.#take(document, [...at, i], item, kind);
      if (this.#unknownParts >= MAX_UNKNOWN_PARTS) return;
      yield;
    }
  }

  *#takePieces({ pieces }: LongList, kind?: Kind): Steps {
    for (const piece of pieces) {
      yield;
      yield* this.#takeItems(piece, [], piece.value as unknown[], kind);
      if (this.#unknownParts >= MAX_UNKNOWN_PARTS) return;
    }
  }

  #takeObject(kind: Kind, id: string | undefined, value: unknown): void {
    const object = objectFromManifest(kind, value);
    if (object) {
      // Store a copy. A substring would make V8 keep the file's whole text in memory.
      this.#taken.push(JSON.parse(JSON.stringify(object)));
    } else if (kind === "EndpointSlice" && !valueAt(value, SERVICE_NAME_PATH)) {
      this.#warn(
        `${id} in ${this.path} belongs to no Service. Label it ${SERVICE_NAME_PATH[2]}`,
      );
    }
  }

  #warn(warning: string): void {
    if (this.warnings.length < MAX_REPORTED) this.warnings.push(warning);
  }

  #fault(line: () => number, reason: string, fix: string, id?: string): void {
    if (id) this.#faulty.add(id);
    else this.#unknownParts++;
    if (this.faults.length >= MAX_REPORTED) return;
    const message = `Cannot read ${this.path}:${line()}: ${reason}`;
    this.faults.push(configError(message, fix));
  }
}

/**
 * Returns undefined for other kinds, and for kinds of the same name in other API groups, such as
 * Knative's Service.
 */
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

/** Without this, a typo would turn a Service into a kind that is skipped, and so remove it. */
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
  return excerpt(
    idOf({ kind, key: isNamespaced ? `${namespace}/${name}` : name }),
    MAX_SUBJECT_LENGTH,
  );
}
