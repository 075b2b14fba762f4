/** The fields of a kubeconfig that are used. Others are ignored, as kubectl ignores them. */
import * as z from "zod/mini";
import { MAX_TEXT_LENGTH } from "../../config/value_types.ts";

const text = z.nullish(z.string().check(z.maxLength(MAX_TEXT_LENGTH)));
const longText = z.nullish(z.string());
const flag = z.nullish(z.boolean());
const texts = z.nullish(z.array(z.string()));

const cluster = z.object({
  "server": text,
  "certificate-authority": text,
  "certificate-authority-data": longText,
  "tls-server-name": text,
  "insecure-skip-tls-verify": flag,
  "proxy-url": text,
  "disable-compression": flag,
  "extensions": z.nullish(z.array(z.object({ name: text, extension: z.optional(z.unknown()) }))),
});

const exec = z.object({
  apiVersion: text,
  command: text,
  args: texts,
  env: z.nullish(z.array(z.object({ name: z.string(), value: longText }))),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});

const user = z.object({
  "client-certificate": text,
  "client-certificate-data": longText,
  "client-key": text,
  "client-key-data": longText,
  "token": longText,
  "tokenFile": text,
  "username": text,
  "password": longText,
  "as": text,
  "as-uid": text,
  "as-groups": texts,
  "auth-provider": z.nullish(z.object({ name: text })),
  "exec": z.nullish(exec),
});

const context = z.object({ cluster: text, user: text });

export const kubeconfigSchema = z.object({
  "current-context": text,
  "contexts": z.nullish(z.array(z.object({ name: text, context: z.nullish(context) }))),
  "clusters": z.nullish(z.array(z.object({ name: text, cluster: z.nullish(cluster) }))),
  "users": z.nullish(z.array(z.object({ name: text, user: z.nullish(user) }))),
});

export type Kubeconfig = z.infer<typeof kubeconfigSchema>;
export type ClusterEntry = z.infer<typeof cluster>;
export type UserEntry = z.infer<typeof user>;
export type ExecEntry = z.infer<typeof exec>;
