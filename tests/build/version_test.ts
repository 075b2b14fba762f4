/**
 * Checks that the version is the same everywhere. A manifest that still named the last release's
 * image would replace no pod when it is applied.
 */
import assert from "node:assert/strict";
import { load } from "js-yaml";
import project from "../../deno.json" with { type: "json" };
import { filesUnder } from "../../mod/build/release_files.ts";
import { readSource, ROOT } from "../lab/shell.ts";

Deno.test("the chart and the changelog's newest heading have the version in deno.json", () => {
  const { version, appVersion } = load(readSource("container/chart/Chart.yaml"));
  const [, newest] = readSource("CHANGELOG.md").match(/^## (.*)/m);
  assert.deepEqual([version, appVersion, newest], Array(3).fill(project.version));
});

Deno.test("each image and release file in the manifests and the docs has that version too", () => {
  const named = ["container/", "docs/"].flatMap((folder) => filesUnder(ROOT, folder)).flatMap((
    path,
  ) =>
    Array.from(readSource(path).matchAll(/edgeproxy[:_-](\d+\.\d+\.\d+)/g), ([, version]) => ({
      path,
      version,
    }))
  );
  assert.ok(named.some(({ path }) => path === "container/base/daemon_set.yaml"));
  assert.deepEqual(named.filter(({ version }) => version !== project.version), []);
});
