/** A stand-in for the API server, so that the demo has no cluster to download. */
import { API_ADDRESS } from "../lab/mod.ts";

const PORT = 8001;

/** Only the selectors for Nodes are applied, since no other would exclude anything here. */
function isSelected({ kind, metadata: { name, labels } }, query) {
  if (kind !== "Node") return true;
  const [, not, wanted] = query.get("fieldSelector").match(/(!?)=(.*)/);
  const [key, value] = query.get("labelSelector")?.split("=") ?? [];
  return (name === wanted) === !not && (!key || labels[key] === value);
}

export class ControlPlane {
  url = `http://${API_ADDRESS}:${PORT}`;
  #objects = new Map();
  #version = 0;
  #watchers = new Set();
  #stop;

  put(...objects) {
    for (const object of objects.flat(Infinity)) {
      object.metadata.resourceVersion = String(++this.#version);
      this.#objects.set(`${object.kind}/${object.metadata.name}`, object);
      for (const notify of this.#watchers) notify(object);
    }
  }

  connect() {
    this.#stop = new AbortController();
    const options = { hostname: API_ADDRESS, port: PORT, signal: this.#stop.signal, onListen() {} };
    Deno.serve(options, (request) => this.#answer(new URL(request.url)));
  }

  cut() {
    this.#stop.abort();
  }

  #answer({ pathname, searchParams: query }) {
    const isWanted = (object) =>
      pathname.endsWith(`/${object.kind.toLowerCase()}s`) && isSelected(object, query);
    const items = [...this.#objects.values()].filter(isWanted);
    if (!query.has("watch")) {
      return Response.json({ metadata: { resourceVersion: String(this.#version) }, items });
    }
    const { readable, writable } = new TextEncoderStream();
    const writer = writable.getWriter();
    const send = (text) => writer.write(`${text}\n`).catch(() => {});
    const notify = (object) =>
      isWanted(object) && send(JSON.stringify({ type: "MODIFIED", object }));
    send("");
    items.filter(({ metadata }) => +metadata.resourceVersion > +query.get("resourceVersion"))
      .forEach(notify);
    this.#watchers.add(notify);
    setTimeout(() => {
      this.#watchers.delete(notify);
      writer.close().catch(() => {});
    }, 1000 * query.get("timeoutSeconds"));
    return new Response(readable);
  }
}
