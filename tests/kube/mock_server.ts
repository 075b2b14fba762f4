/** An API server that misbehaves on demand, in ways that a real one will not. */

const encoder = new TextEncoder();

export function apiService(name, resourceVersion, spec = {}) {
  return {
    metadata: { name, namespace: "default", resourceVersion: String(resourceVersion) },
    spec: { clusterIP: "10.96.0.9", ports: [{ port: 80 }], ...spec },
  };
}

export const line = (type, object) => `${JSON.stringify({ type, object })}\n`;

export function listText(items, resourceVersion, more = {}) {
  return JSON.stringify({ metadata: { resourceVersion: String(resourceVersion), ...more }, items });
}

export function refusal(code, headers = {}) {
  return Response.json({ kind: "Status", code, message: "as ordered" }, { status: code, headers });
}

/** Answers such requests with each of `answers` in turn, and then as usual. */
export function inTurn(verb, resource, ...answers) {
  return (request) => request.verb === verb && request.resource === resource && answers.shift();
}

/** A response whose body is written piece by piece. */
export function openAnswer() {
  let stream;
  const answer = {
    open: true,
    response: new Response(
      new ReadableStream({
        start: (controller) => stream = controller,
        cancel: () => answer.open = false,
      }),
    ),
    send: (part) => answer.open && stream.enqueue(part.buffer ? part : encoder.encode(part)),
    end() {
      if (answer.open) stream.close();
      answer.open = false;
    },
  };
  return answer;
}

/**
 * Every list is empty but that of `services`, and watches stay open. `mock.answer(request)` may
 * give another Response; a request is `{ verb, resource, query, headers, body, at }`.
 */
export function startMock({ tls, hostname = "127.0.0.1", port = 0, ...fields } = {}) {
  const watches = [];
  const requests = [];
  const server = Deno.serve({ hostname, port, onListen() {}, ...tls }, handle);
  const url = `${tls ? "https" : "http"}://${hostname}:${server.addr.port}`;
  const mock = {
    url,
    settings: { master: url },
    services: [],
    version: 10,
    answer: () => undefined,
    requests: (verb, resource = "services") =>
      requests.filter((each) => !verb || each.verb === verb && each.resource === resource),
    watch: (resource = "services") =>
      watches.findLast((each) => each.resource === resource && each.answer.open)?.answer,
    [Symbol.dispose]() {
      for (const { answer } of watches) answer.end();
      server.shutdown();
    },
    ...fields,
  };

  async function handle(incoming) {
    const { pathname, searchParams } = new URL(incoming.url);
    const query = Object.fromEntries(searchParams);
    const resource = pathname.split("/").at(-1);
    const verb = incoming.method === "POST" ? "create" : query.watch ? "watch" : "list";
    const headers = Object.fromEntries(incoming.headers);
    const body = verb === "create" ? await incoming.json() : undefined;
    const request = { verb, resource, query, headers, body, at: performance.now() };
    requests.push(request);
    const ordered = await mock.answer(request);
    if (ordered) return ordered;
    if (verb !== "watch") {
      return new Response(listText(resource === "services" ? mock.services : [], mock.version));
    }
    const answer = openAnswer();
    answer.send("\n");
    watches.push({ resource, answer });
    return answer.response;
  }
  return mock;
}
