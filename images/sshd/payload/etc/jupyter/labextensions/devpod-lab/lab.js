// Gives plugins the packages of the JupyterLab that they run in:
//
//   const { IStatusBar } = await labPackage("@jupyterlab/statusbar");

let sharedScope;

export let PageConfig;

export async function labPackage(name) {
  // Other extensions may add copies. JupyterLab's own comes first, and tokens must be the ones that it uses.
  const copies = Object.values(sharedScope[name]);
  const factory = await (copies.find((copy) => copy.loaded) ?? copies[0]).get();
  return factory();
}

// The lists of JupyterLab 3 have `next`, but cannot be spread.
export function listOf(iterator) {
  if (iterator[Symbol.iterator]) return [...iterator];
  const items = [];
  for (let item = iterator.next(); item; item = iterator.next()) items.push(item);
  return items;
}

// remoteEntry.js calls this before it loads any plugin.
export async function connect(scope) {
  sharedScope = scope;
  ({ PageConfig } = await labPackage("@jupyterlab/coreutils"));
}
