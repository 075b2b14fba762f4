import assert from "node:assert/strict";
import { watchConfig } from "../../mod/config/watch.ts";
import { log } from "../../mod/log/log.ts";
import { until } from "../lab/mod.ts";
import { folder, HEADER, load } from "./support.ts";

const scored = (score) => `${HEADER}oomScoreAdj: ${score}\n`;
/** This is shorter than the poll, so a test passes only if the inotify watch works. */
const PROMPTLY = { withinMs: 9000 };

function follow(path, ...flags) {
  const stop = new AbortController();
  const [scores, logged, realLog] = [[], [], { ...log }];
  for (const level of Object.keys(log)) log[level] = (message) => logged.push(message);
  const onChange = ({ settings }) => scores.push(settings.oomScoreAdj);
  return {
    ...watchConfig(load([`--config=${path}`, ...flags]), onChange, stop.signal),
    scores,
    sees: (...wanted) => until(() => scores, wanted, PROMPTLY),
    logs: (pattern) => until(() => logged.join("\n"), pattern, PROMPTLY),
    [Symbol.dispose]() {
      stop.abort();
      Object.assign(log, realLog);
    },
  };
}

function newFile(score) {
  const path = `${Deno.makeTempDirSync({ dir: folder })}/config.conf`;
  Deno.writeTextFileSync(path, scored(score));
  return path;
}

Deno.test("writes in place and renames are followed, in any order", async () => {
  const path = newFile(0);
  using watch = follow(path);
  Deno.writeTextFileSync(path, scored(1));
  await watch.sees(1);
  Deno.renameSync(newFile(2), path);
  await watch.sees(1, 2);
  Deno.writeTextFileSync(path, scored(3));
  await watch.sees(1, 2, 3);
});

Deno.test("a ConfigMap's symlink swaps are followed", async () => {
  const volume = Deno.makeTempDirSync({ dir: folder });
  const publish = (score) => {
    Deno.mkdirSync(`${volume}/..${score}`);
    Deno.writeTextFileSync(`${volume}/..${score}/config.conf`, scored(score));
    Deno.symlinkSync(`..${score}`, `${volume}/..data_tmp`);
    Deno.renameSync(`${volume}/..data_tmp`, `${volume}/..data`);
    if (score) Deno.removeSync(`${volume}/..${score - 1}`, { recursive: true });
  };
  publish(0);
  Deno.symlinkSync("..data/config.conf", `${volume}/config.conf`);
  using watch = follow(`${volume}/config.conf`);
  for (const score of [1, 2, 3]) {
    publish(score);
    await watch.sees(...[1, 2, 3].slice(0, score));
  }
});

Deno.test("a bad, empty or missing file is refused and logged, until it is fixed", async () => {
  const path = newFile(0);
  using watch = follow(path);
  Deno.writeTextFileSync(path, scored(5000));
  await watch.logs(/refused, and the old one stays.*oomScoreAdj cannot be "5000"/);
  Deno.truncateSync(path);
  await watch.logs(/is empty/);
  Deno.removeSync(path);
  await watch.logs(/no such file/);
  Deno.writeTextFileSync(path, `${scored(1)}mod: ipvs`);
  await watch.sees(1);
  await watch.logs(/Did you mean mode\?/);
});

Deno.test("an edit to a comment, or to a field that a flag overrides, changes nothing", async () => {
  const path = newFile(0);
  using watch = follow(path, "--oom-score-adj=7");
  Deno.writeTextFileSync(path, `# edited\n${scored(1)}`);
  await watch.reloadNow();
  await watch.logs(/the same as the one in use/);
  assert.deepEqual(watch.scores, []);
});
