type Functions = Readonly<Record<string, Deno.ForeignFunction>>;

/**
 * As `Deno.dlopen`, which would compile a trampoline for each function. Only V8's top compiler
 * uses those, and making them takes 2 MB and 15 ms of each start.
 */
export function openLibrary<const All extends Functions>(
  path: string,
  functions: All,
): Deno.DynamicLibrary<All> {
  const mapFunctions = <T>(to: (key: string, each: Deno.ForeignFunction) => T): Record<string, T> =>
    Object.fromEntries(Object.entries(functions).map(([key, each]) => [key, to(key, each)]));
  const library = Deno.dlopen(
    path,
    mapFunctions((key, { name = key, optional }) => ({ name, optional, type: "pointer" as const })),
  );
  const symbols = mapFunctions((key, each) => {
    const address = library.symbols[key];
    const pointer = address && new Deno.UnsafeFnPointer(address as Deno.PointerObject<never>, each);
    return pointer && pointer.call.bind(pointer);
  });
  return { symbols, close: () => library.close() } as Deno.DynamicLibrary<All>;
}
