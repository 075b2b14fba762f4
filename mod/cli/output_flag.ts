import { oneOf } from "../config/value_types.ts";
import type { Flag } from "./command.ts";

export const OUTPUT: Flag<"text" | "json"> = {
  flag: "output",
  short: "o",
  type: oneOf("FORMAT", "text", "json"),
  default: "text",
  help: "Print text or json.",
};
