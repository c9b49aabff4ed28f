// The part of the wrapper that both runtimes use. wrapper.rs joins the lines of these files, so
// each comment must be on a line of its own and each statement must end with a semicolon.
//
// The functions that the script receives run after it may have replaced built-ins. They therefore
// use only values captured here and objects without a prototype.

/* exported bindArguments, createNamePredicate */

const stringify = JSON.stringify;

// Returns a function that calls `target` only with an entry of `argumentLists`. The script's
// arguments select the entry, and `target` receives the entry.
const bindArguments = (target, argumentLists, isSingleUse) => {
  if (argumentLists === null) return target;
  const entries = Object.create(null);
  for (const [input, options] of argumentLists) {
    const key = stringify([input, options]);
    entries[key] = { input, options, count: (entries[key]?.count ?? 0) + 1 };
  }
  return async (input = {}, options) => {
    const entry = entries[stringify([input, options])];
    if (entry === undefined || entry.count === 0) {
      throw new Error("The gateway did not authorize this call. Write each call out with literal arguments.");
    }
    if (isSingleUse) entry.count -= 1;
    return entry.options === undefined ? target(entry.input) : target(entry.input, entry.options);
  };
};

// Returns a predicate that tells whether the catalog lists a tool. `nameFilter` holds regular
// expressions generated from the policy. It affects only listings, not what can be called.
const createNamePredicate = (nameFilter) => (name, alias = name) =>
  nameFilter !== null &&
  !nameFilter.deny.some((source) => [name, alias].some((text) => new RegExp(source, "i").test(text))) &&
  nameFilter.allow.every((sources) => sources.some((source) => new RegExp(source).test(name)));
