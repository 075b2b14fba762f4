/** Lookups through glibc, musl and Go, with the resolv.conf that a kubelet writes. */
import assert from "node:assert/strict";
import { address, clusterIp, enter, FAMILIES, must, run, service, startLab } from "../lab/mod.ts";
import {
  alias,
  answeredBy,
  dnsIp,
  dnsService,
  headless,
  serveDns,
  withResolvConf,
  ZONE,
} from "./harness.ts";

const C_PROGRAM = `
#include <netdb.h>
#include <stdio.h>
int main(int count, char **args) {
  struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *each;
  int error = getaddrinfo(args[1], NULL, &hints, &each);
  if (error) return puts(error == EAI_NONAME ? "unknown" : "failed") < 0;
  for (char text[64]; each; each = each->ai_next) {
    getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    puts(text);
  }
}`;

const GO_PROGRAM = `
package main
import ("fmt"; "net"; "os")
func main() {
  found, err := net.LookupHost(os.Args[1])
  if err != nil && err.(*net.DNSError).IsNotFound { fmt.Println("unknown") } else if err != nil { fmt.Println("failed") }
  for _, each := range found { fmt.Println(each) }
}`;

const BUILDS = {
  glibc: ["lookup.c", C_PROGRAM, ["gcc", "-o", "lookup"]],
  musl: ["lookup.c", C_PROGRAM, ["musl-gcc", "-static", "-o", "lookup"]],
  Go: ["lookup.go", GO_PROGRAM, ["env", "CGO_ENABLED=0", "go", "build", "-o", "lookup"]],
};

const MANY = Array.from({ length: 40 }, (_, i) => `10.244.9.${i + 1}`);

for (const [resolver, [file, source, build]] of Object.entries(BUILDS)) {
  Deno.test(`${resolver} finds Services while the node's own resolver is silent`, async () => {
    await using lab = await startLab([
      service("web"),
      service("old", { families: [4], metadata: { namespace: "shop" } }),
      alias("till", `web.${ZONE}`),
      headless("db", [{ host: "a1", hostname: "db-0" }, "b1"]),
      headless("some", MANY.slice(0, 24)),
      headless("many", MANY),
      dnsService(),
    ], { start: false });
    const cwd = lab.directory;
    Deno.writeTextFileSync(`${cwd}/${file}`, source);
    await must([...build, file], { cwd, env: { GOCACHE: `${cwd}/cache` }, timeoutMs: 400_000 });
    using _router = serveDns("ext", { state: "silent" });
    await lab.agent.start({ wrapper: withResolvConf(lab, `nameserver ${address("ext")}`) });
    await answeredBy("agent");

    const asPod = withResolvConf(
      lab,
      `search ${ZONE} svc.cluster.local cluster.local lan`,
      `nameserver ${dnsIp()}`,
      "options ndots:5",
    );
    const lookUp = async (name) =>
      (await run([...enter("a3"), ...asPod, `${cwd}/lookup`, name])).output.trim().split("\n")
        .sort();
    const web = FAMILIES.map((family) => clusterIp("web", family));
    const wanted = {
      "web": web,
      "WEB.default": web,
      "web.default.svc": web,
      // With four dots, this is tried under "lan" before it is tried as it stands.
      [`web.${ZONE}`]: web,
      [`web.${ZONE}.`]: web,
      "till": web,
      "old.shop": [clusterIp("old")],
      "db": [address("a1"), address("b1")],
      "db-0.db": [address("a1")],
      "some": MANY.slice(0, 24).sort(),
      // Before 1.2.4, musl cannot ask again over TCP.
      ...resolver !== "musl" && { many: MANY.toSorted() },
      [`nothing.${ZONE}`]: ["unknown"],
    };
    for (const [name, want] of Object.entries(wanted)) {
      assert.deepEqual(await lookUp(name), want, name);
    }
  });
}
