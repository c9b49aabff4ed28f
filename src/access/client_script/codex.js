// Codex runs a V8 module in which `globalThis` and `eval` reach the global objects, so the wrapper
// changes `tools` and `ALL_TOOLS` in place.

/* global tools, ALL_TOOLS, bindArguments, createNamePredicate */
/* exported restrictGlobals */

// Codex serializes a tool's input with `JSON.stringify`, which would call an inherited `toJSON`.
const removePrototypes = (value) => {
  if (value === null || typeof value !== "object") return;
  Object.values(value).forEach(removePrototypes);
  Object.setPrototypeOf(value, null);
};

const restrictGlobals = ({ bindings, isSingleUse, nameFilter }) => {
  for (const name of Object.getOwnPropertyNames(tools)) {
    const binding = bindings.find(({ path }) => path[0] === name);
    if (binding === undefined) {
      delete tools[name];
    } else {
      binding.argumentLists?.flat().forEach(removePrototypes);
      tools[name] = bindArguments(tools[name], binding.argumentLists, isSingleUse);
    }
  }
  const isListed = createNamePredicate(nameFilter);
  ALL_TOOLS.splice(0, ALL_TOOLS.length, ...ALL_TOOLS.filter(({ name }) => isListed(name)));
};
