// opencode's interpreter has no `globalThis`, `eval` or `Function`, and its globals are constants.
// The wrapper shadows them with the values returned by `createGlobals`.

/* global tools, search, fetch, bindArguments, createNamePredicate */
/* exported createGlobals */

// The interpreter cannot remove an array's prototype, but it has no getters or proxies, and it
// serializes a tool's input during the call. So this check directly before the call is sufficient.
const rejectInheritedToJson = (target) => (input, options) => {
  if ("toJSON" in [] || "toJSON" in {}) {
    throw new Error("The gateway does not authorize calls while a prototype defines toJSON.");
  }
  return options === undefined ? target(input) : target(input, options);
};

const createGlobals = ({ bindings, isSingleUse, nameFilter }) => {
  const isListed = createNamePredicate(nameFilter);
  const searchListedTools = (input = {}) => {
    const { items, remaining, next } = search(input);
    const listedItems = items.filter(({ path }) => {
      const [, server, ...keys] = path.match(/[\w$-]+/g);
      return isListed([server, ...keys].join("_"), `mcp__${server}__${keys.join("_")}`);
    });
    return { items: listedItems, remaining, next };
  };
  const functions = bindings.map(({ path, argumentLists }) => {
    // A tool reference also gives access to the tools below it, so the script never receives one.
    const target = path === null ? fetch : (input = {}) => tools[path.join(".")](input);
    return bindArguments(rejectInheritedToJson(target), argumentLists, isSingleUse);
  });
  const globals = { tools: Object.create(null), search: searchListedTools, fetch: undefined };
  globals.tools.search = searchListedTools;
  bindings.forEach(({ path }, index) => {
    const keys = path === null ? ["fetch"] : ["tools", ...path];
    let parent = globals;
    for (const key of keys.slice(0, -1)) parent = parent[key] ??= Object.create(null);
    parent[keys.at(-1)] = functions[index];
  });
  return globals;
};
