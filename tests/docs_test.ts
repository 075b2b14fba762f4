import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { filesUnder } from "../mod/build/release_files.ts";
import { readSource, ROOT } from "./lab/shell.ts";

const prose = (path) => readSource(path).replace(/^ *```[^]*?^ *```/gm, "");
const PAGES = ["README.md", "CHANGELOG.md", ...filesUnder(ROOT, "docs/")]
  .filter((path) => path.endsWith(".md"));

const anchorsIn = (page) =>
  Array.from(
    prose(page).matchAll(/^#+ (.*)/gm),
    ([, heading]) => heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"),
  );

const linksIn = (page) =>
  Array.from(
    prose(page).matchAll(/\]\((?!\w+:)([^)#]*)#?([^)]*)\)/g),
    ([, path, anchor]) => ({ page, target: path ? join(dirname(page), path) : page, anchor }),
  );

Deno.test("every link in the manual leads to a file, and to a heading that it has", () => {
  const links = PAGES.flatMap(linksIn);
  assert.ok(links.length > 100);
  const broken = links.filter(({ target, anchor }) =>
    !existsSync(`${ROOT}/${target}`) || anchor && !anchorsIn(target).includes(anchor)
  );
  assert.deepEqual(broken, []);
});

Deno.test("the manual's index lists every page", () => {
  const listed = ["docs/README.md", ...linksIn("docs/README.md").map(({ target }) => target)];
  assert.deepEqual(listed.sort(), PAGES.filter((page) => page.startsWith("docs/")).sort());
});

Deno.test("every path of the project that a page or a comment names exists", () => {
  const files = [
    ...PAGES,
    ...["mod/", "rules/", "systemd/"].flatMap((each) => filesUnder(ROOT, each)),
  ];
  const named = files.flatMap((file) =>
    Array.from(
      readSource(file).matchAll(
        /(?<![\w/.-])(?:mod|rules|tests|docs)\/[\w/-]*(?:\.ts|\.md|\/)(?![\w/])/g,
      ),
      ([path]) => ({ file, path }),
    )
  );
  assert.ok(named.length > 50);
  assert.deepEqual(named.filter(({ path }) => !existsSync(`${ROOT}/${path}`)), []);
});
