/** Opens TCP connections to `ADDRESS PORT` as fast as it can, until standard input ends. */
const call = (...parameters) => ({ parameters, result: "i32" });
const { symbols: libc } = Deno.dlopen("libc.so.6", {
  socket: call("i32", "i32", "i32"),
  connect: call("i32", "buffer", "u32"),
  close: call("i32"),
});
const [AF_INET, STREAM_NONBLOCK] = [2, 1 | 0o4000];
const [address, port] = Deno.args;
const to = new Uint8Array(16);
to.set([AF_INET, 0, port >> 8, port & 0xff, ...address.split(".").map(Number)]);

let isOver = false;
Deno.stdin.read(new Uint8Array(1)).then(() => isOver = true);
console.log("flooding");
while (!isOver) {
  for (let i = 0; i < 2000; i++) {
    const socket = libc.socket(AF_INET, STREAM_NONBLOCK, 0);
    libc.connect(socket, to, to.length);
    libc.close(socket);
  }
  await new Promise((resolve) => setTimeout(resolve));
}
