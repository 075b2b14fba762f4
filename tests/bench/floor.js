// What the runtime takes by itself. With a server's URL, also what no proxy can do without.
const [server, authority, token] = Deno.args;
if (server.startsWith("https:")) {
  Deno.env.set("DENO_TLS_CA_STORE", "");
  const client = Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(authority)] });
  const headers = { authorization: `Bearer ${token}` };
  fetch(`${server}/api/v1/services?watch=true`, { client, headers })
    .then(({ body }) => body.pipeTo(new WritableStream()));
  const { getpid } = Deno.dlopen("libc.so.6", { getpid: { type: "pointer" } }).symbols;
  new Deno.UnsafeFnPointer(getpid, { parameters: [], result: "i32" }).call();
  Deno.listen({ port: 10256 }).accept();
}
setTimeout(() => globalThis.gc({ type: "major", flavor: "last-resort" }), 3000);
setInterval(() => {}, 2 ** 30);
