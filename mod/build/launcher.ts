import { LAUNCHER_ENVIRONMENT, LAUNCHER_FLAGS, RUNTIME_FLAGS } from "./runtime_flags.ts";

/** Deno would parse a module for its imports before V8 does, at a cost in time and memory. */
const LOADER = 'data:text/javascript,(0,eval)(Deno.readTextFileSync(Deno.env.get("EDGEPROXY_JS")))';

function quoted(word: string): string {
  return /^[\w=,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** The portable form's `edgeproxy`. It starts no other process unless called through a link. */
export function launcher(): string {
  const environment = Object.entries(LAUNCHER_ENVIRONMENT)
    .map(([name, value]) => `${name}=${quoted(value)}`);
  const flags = [...RUNTIME_FLAGS, ...LAUNCHER_FLAGS].map(quoted);
  return `#!/bin/sh
# Runs edgeproxy.js with the deno beside it. Link to this file; a copy needs the whole folder.
self=$0
if [ -L "$self" ]; then
  self=$(command -p readlink -f -- "$0" 2>/dev/null || readlink -f -- "$0") || exit 1
fi
case $self in
  /*) here=\${self%/*} ;;
  */*) here=./\${self%/*} ;;
  *) here=. ;;
esac
export ${environment.join(" ")} EDGEPROXY_JS="$here/edgeproxy.js"
exec "$here/deno" run ${flags.join(" ")} ${quoted(LOADER)} "$@"
`;
}
