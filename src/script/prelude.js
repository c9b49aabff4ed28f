/**
 * Installs a script's globals. A script can modify all of them, so nothing here enforces a grant or a limit.
 *
 * @typedef {{ name: string, description: string }} Tool
 * @typedef {{ output: string, isError: boolean, hasLongNumber: boolean }} Result
 * @param {{
 *   listTools(): Tool[],
 *   hasTool(name: string): boolean,
 *   describeTool(name: string): string | undefined,
 *   submitCall(name: string, json: string): string | undefined,
 *   printLine(line: string): void,
 * }} host
 */
// eslint-disable-next-line no-unused-vars -- the engine calls it
function installGlobals(host) {
  const { parse, stringify, rawJSON } = JSON;

  /** @type {(key: string, value: unknown) => unknown} */
  const replaceUnserializable = (_, value) => {
    if (value instanceof Error) return String(value);
    return value instanceof Map || value instanceof Set ? [...value] : value;
  };
  /** @type {(value: unknown) => string} */
  const formatValue = (value) =>
    typeof value !== "object" || value instanceof Error
      ? String(value)
      : String(stringify(value, replaceUnserializable));
  /** @type {(...values: unknown[]) => void} */
  const printValues = (...values) => host.printLine(values.map(formatValue).join(" ").toWellFormed());

  // Parse large integers as BigInt, so that a 64-bit ID passes between tools without rounding.
  /** @type {(key: string, value: unknown, context: { source: string }) => unknown} */
  const reviveLargeInteger = (_, value, { source }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  BigInt.prototype.toJSON = function () {
    return rawJSON(String(this));
  };

  /** @type {((result: Result) => void)[]} */
  const pendingResolvers = [];
  /** @type {(name: string) => (args?: unknown) => Promise<unknown>} */
  const createToolFunction = (name) => async (args = {}) => {
    // Create the error before the first await, while the stack trace includes the calling line.
    const error = new Error();
    const json = stringify(args);
    const refusal = json === undefined ? `the arguments of ${name} must be JSON data` : host.submitCall(name, json);
    if (refusal !== undefined) throw Object.assign(error, { message: refusal });
    const { output, isError, hasLongNumber } = await new Promise((resolve) => pendingResolvers.push(resolve));
    if (isError) throw Object.assign(error, { message: output });
    try {
      const firstCharacter = output.trimStart()[0];
      if (firstCharacter !== "{" && firstCharacter !== "[") return output;
      return parse(output, hasLongNumber ? reviveLargeInteger : undefined);
    } catch (cause) {
      // The engine throws null when it has no memory left for an error.
      if (cause === null) throw cause;
      return output;
    }
  };

  /** @type {(name: string | symbol) => boolean} */
  const isToolName = (name) => typeof name === "string" && host.hasTool(name);
  const proxyTarget = Object.create(null);
  const tools = new Proxy(proxyTarget, {
    // Any name can be called, so that the host supplies the refusal message and a revoked tool still replays.
    // The exceptions are properties that JavaScript reads implicitly.
    get: (_, name) =>
      typeof name === "symbol" || (["then", "toJSON", "toString", "valueOf"].includes(name) && !isToolName(name))
        ? undefined
        : createToolFunction(name),
    has: (_, name) => isToolName(name),
    getOwnPropertyDescriptor: (_, name) =>
      isToolName(name) ? { value: createToolFunction(name), enumerable: true, configurable: true } : undefined,
    // The engine validates the result of an ownKeys trap in quadratic time, so populate the target instead.
    get ownKeys() {
      for (const { name } of host.listTools()) proxyTarget[name] = true;
      return undefined;
    },
  });

  /** @type {(feature: string) => () => never} */
  const createThrowingStub = (feature) => () => {
    throw new Error(`scripts have no ${feature}`);
  };
  const throwNoClock = createThrowingStub("clock; give Date an explicit time");
  Math.random = createThrowingStub("randomness");
  Date.now = throwNoClock;
  Date.prototype.constructor = new Proxy(Date, {
    apply: throwNoClock,
    construct: (date, args, target) => (args.length ? Reflect.construct(date, args, target) : throwNoClock()),
  });

  /** @type {Tool[] | undefined} */
  let cachedTools;
  Object.defineProperty(globalThis, "ALL_TOOLS", { get: () => (cachedTools ??= host.listTools()) });
  Object.assign(globalThis, {
    Date: Date.prototype.constructor,
    console: { log: printValues, info: printValues, warn: printValues, error: printValues, debug: printValues },
    describe: (/** @type {unknown} */ name) => host.describeTool(String(name)),
    text: printValues,
    tools,
  });

  return {
    formatValue,
    /** @type {(script: () => Promise<unknown>) => Promise<void>} */
    runScript: async (script) => {
      const value = await script();
      if (value !== undefined) printValues(value);
    },
    /** @type {(result: Result) => void} */
    deliverResult: (result) => pendingResolvers.shift()(result),
  };
}
