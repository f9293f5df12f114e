// Joins the compiled modules into chunks. Node takes longer to find, read and link a small module than to run it, and
// keeps several kilobytes for each. A dynamic import still loads only what it needs, so a door that is off is not loaded.
import { join, resolve } from 'node:path';
import { build } from 'rolldown';

const PACKAGES = /^[^./](?!:[\\/])/;
/** What every command but `serve` may load. These commands must start without the broker's code. */
const COMMAND_LINE = ['cli/main.js', 'tools/cli/client/program.js', 'tools/cli/commands/index.js'];

/** Replaces the package's two entries in `folder`. The other modules stay there, for the scripts that import them. */
export async function bundleBroker(folder) {
  const path = (file) => resolve(folder, file);
  const shared = { platform: 'node', external: PACKAGES, tsconfig: false };
  let ofBroker, ofCommandLine;
  const chunkOf = (id, graph) => {
    ofBroker ??= importedBy([path('index.js')], graph);
    ofCommandLine ??= importedBy(COMMAND_LINE.map(path), graph);
    if (!ofBroker.has(id) || id === path('index.js')) return null;
    return ofCommandLine.has(id) ? 'common' : 'broker';
  };
  await build({
    ...shared,
    input: { index: path('index.js'), 'cli/main': path('cli/main.js') },
    output: {
      dir: folder,
      // The chunks lie one folder down, as does the module that finds `../console`.
      chunkFileNames: 'chunks/[name].js',
      codeSplitting: {
        groups: [{ name: chunkOf, debugName: 'broker' }],
        includeDependenciesRecursively: false,
      },
      comments: false,
    },
    preserveEntrySignatures: 'allow-extension',
  });
  // An I/O thread has its own copy of the few modules that it needs.
  await build({
    ...shared,
    input: path('protocols/shared/threads/worker.js'),
    output: { file: join(folder, 'chunks/worker.js'), comments: false },
  });
}

/** The modules, and all that they import statically. */
function importedBy(ids, graph) {
  const all = new Set(ids);
  for (const id of all) for (const imported of graph.getModuleInfo(id)?.importedIds ?? []) all.add(imported);
  return all;
}
