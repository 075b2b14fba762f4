/** What the API server wraps around any object in protobuf, and its messages that are no object. */
import { message } from "./protobuf.ts";

export const PROTOBUF = "application/vnd.kubernetes.protobuf";
export const ACCEPT_PROTOBUF = `${PROTOBUF}, application/json`;
/** What precedes the envelope that every answer comes in. */
export const MAGIC_BYTES = "k8s\0".length;

export const STATUS = message({
  3: ["message", "string"],
  5: ["details", message({ 5: ["retryAfterSeconds", "integer"] })],
  6: ["code", "integer"],
});

export const STATUS_ENVELOPE = message({ 2: ["status", STATUS] });

export const LIST_METADATA = message({
  2: ["resourceVersion", "string"],
  3: ["continue", "string"],
});
