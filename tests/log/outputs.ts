/** What a log may be written to. Each takes nothing, or only a buffer's worth, until it is read. */

const libc = Deno.dlopen("libc.so.6", {
  pipe: { parameters: ["buffer"], result: "i32" },
  socketpair: { parameters: ["i32", "i32", "i32", "buffer"], result: "i32" },
  posix_openpt: { parameters: ["i32"], result: "i32" },
  unlockpt: { parameters: ["i32"], result: "i32" },
  ptsname: { parameters: ["i32"], result: "buffer" },
  open: { parameters: ["pointer", "i32"], result: "i32" },
  tcflow: { parameters: ["i32", "i32"], result: "i32" },
  fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" },
  read: { parameters: ["i32", "buffer", "usize"], result: "i32", nonblocking: true },
  close: { parameters: ["i32"], result: "i32" },
}).symbols;

const [AF_UNIX, SOCK_STREAM, O_RDWR_NOCTTY, O_NONBLOCK] = [1, 1, 0o402, 0o4000];
const [F_GETFL, F_SETFL, TCOOFF, TCOON] = [3, 4, 0, 1];

function pair(make) {
  const ends = new Int32Array(2);
  make(ends);
  return ends;
}

function output([near, far], resume = () => {}) {
  let text = "";
  let reading;
  const read = async () => {
    resume();
    const buffer = new Uint8Array(65536);
    for (let length; (length = await libc.read(near, buffer, 65536n)) > 0;) {
      text += new TextDecoder().decode(buffer.subarray(0, length)).replaceAll("\r", "");
    }
  };
  return {
    /** Goes before a command, to make this its standard error. */
    wrapper: ["bash", "-c", `exec "$@" 2>&${far}`, "bash"],
    blocks: () => !(libc.fcntl(far, F_GETFL, 0) & O_NONBLOCK),
    /** All so far. Reading starts with the first call. */
    text: () => (reading ??= read(), text),
    async [Symbol.asyncDispose]() {
      libc.close(far);
      await reading;
      libc.close(near);
    },
  };
}

export const OUTPUTS = {
  "a pipe": () => output(pair(libc.pipe)),
  "a journal's socket": () =>
    output(pair((ends) => libc.socketpair(AF_UNIX, SOCK_STREAM, 0, ends))),
  "a stopped terminal"() {
    const near = libc.posix_openpt(O_RDWR_NOCTTY);
    libc.unlockpt(near);
    const far = libc.open(libc.ptsname(near), O_RDWR_NOCTTY);
    libc.tcflow(far, TCOOFF);
    return output([near, far], () => libc.tcflow(far, TCOON));
  },
  "a pipe that another has made non-blocking"() {
    const ends = pair(libc.pipe);
    libc.fcntl(ends[1], F_SETFL, O_NONBLOCK);
    return output(ends);
  },
};
