/** The fields of a kubeconfig that are used. Others are ignored, as kubectl ignores them. */
import * as z from "zod/mini";

const text = z.nullish(z.string());
const flag = z.nullish(z.boolean());
const texts = z.nullish(z.array(z.string()));

const cluster = z.object({
  "server": text,
  "certificate-authority": text,
  "certificate-authority-data": text,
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
  env: z.nullish(z.array(z.object({ name: z.string(), value: text }))),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});

const user = z.object({
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  "token": text,
  "tokenFile": text,
  "username": text,
  "password": text,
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
