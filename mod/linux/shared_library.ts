type Functions = Readonly<Record<string, Deno.ForeignFunction>>;

/**
 * Works like `Deno.dlopen`, but calls each function through a pointer. `Deno.dlopen` compiles a
 * trampoline for each function, which only V8's optimising compiler uses, and which together cost 2
 * MB and 15 ms at each start.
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
