const decoder = new TextDecoder();

/** Runs a program to its end. `output` is both streams; a failure is the caller's to judge. */
export async function run(argv, { stdin, env, cwd, timeoutMs = 120_000 } = {}) {
  const child = new Deno.Command(argv[0], {
    args: argv.slice(1),
    env,
    cwd,
    stdin: stdin === undefined ? "null" : "piped",
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  const timer = setTimeout(() => signal(child, "SIGKILL"), timeoutMs);
  // A program may end without reading all of its input.
  const fed = stdin !== undefined &&
    new Blob([stdin]).stream().pipeTo(child.stdin).catch(() => {});
  const [result] = await Promise.all([child.output(), fed]);
  clearTimeout(timer);
  const [stdout, stderr] = [result.stdout, result.stderr].map((bytes) => decoder.decode(bytes));
  return { code: result.code, stdout, stderr, output: stdout + stderr };
}

/** The standard output of a program that must succeed. */
export async function must(argv, options) {
  const { code, stdout, stderr } = await run(argv, options);
  if (code !== 0) throw new Error(`${argv.join(" ")}: exit status ${code}\n${stderr}`);
  return stdout;
}

/** Starts a program with both streams appended to a file, as the direct child of this process. */
export function spawnLogged(argv, logFile, { env, cwd } = {}) {
  Deno.writeTextFileSync(logFile, "", { append: true });
  return new Deno.Command("sh", {
    args: ["-c", 'exec "$@" >>"$0" 2>&1', logFile, ...argv],
    env,
    cwd,
    stdin: "null",
  }).spawn();
}

export function signal(child, name) {
  try {
    child.kill(name);
  } catch {
    // It has ended already.
  }
}

export function which(name, path = Deno.env.get("PATH") ?? "") {
  return path.split(":").filter(Boolean).map((folder) => `${folder}/${name}`).find((file) => {
    try {
      return Deno.statSync(file).isFile;
    } catch {
      return false;
    }
  });
}

export function writeAtomically(path, text) {
  const draft = path.replace(/[^/]+$/, ".$&.tmp");
  Deno.writeTextFileSync(draft, text);
  Deno.renameSync(draft, path);
}

export const ROOT = decodeURIComponent(new URL("../..", import.meta.url).pathname).slice(0, -1);

/** A file of the project, by its path from the top. */
export const readSource = (path) => Deno.readTextFileSync(`${ROOT}/${path}`);

export const namesIn = (folder) => [...Deno.readDirSync(folder)].map(({ name }) => name).sort();
