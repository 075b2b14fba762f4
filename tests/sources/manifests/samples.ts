export const service = (name, clusterIP = "10.96.0.5", port = 80) =>
  `apiVersion: v1
kind: Service
metadata:
  name: ${name}
spec:
  clusterIP: ${clusterIP}
  ports:
    - port: ${port}
`;

export const slice = (name, address = "10.244.1.5") =>
  `apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: ${name}-1, labels: {kubernetes.io/service-name: ${name}}}
addressType: IPv4
ports: [{port: 8080}]
endpoints: [{addresses: [${address}]}]
`;

export const documents = (...texts) => texts.join("---\n");

export const blockItems = (texts, indent = "") =>
  texts.map((text) => `${indent}- ${text.trimEnd().replaceAll("\n", `\n${indent}  `)}\n`).join("");

/** A List as kubectl writes it, with its kind last. */
export const blockList = (texts) => `apiVersion: v1\nitems:\n${blockItems(texts)}kind: List\n`;

/** Creates these files in the folder `path`, which is inside the temporary folder `parent`. */
export function folderOf(files = {}) {
  const parent = Deno.makeTempDirSync();
  const path = `${parent}/manifests`;
  Deno.mkdirSync(path);
  const write = (name, content) =>
    typeof content === "string"
      ? Deno.writeTextFileSync(`${path}/${name}`, content)
      : Deno.writeFileSync(`${path}/${name}`, content);
  for (const [name, content] of Object.entries(files)) write(name, content);
  return {
    parent,
    path,
    write,
    rename: (from, to) => Deno.renameSync(`${path}/${from}`, `${path}/${to}`),
    remove: (name) => Deno.removeSync(`${path}/${name}`, { recursive: true }),
    [Symbol.dispose]: () => Deno.removeSync(parent, { recursive: true }),
  };
}
