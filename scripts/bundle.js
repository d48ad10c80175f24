// Joins the compiled modules of the command, the library and the worker threads into fewer files.
// Node takes about a millisecond to load a module, and a conversion has over 200.
import fs from 'node:fs';
import path from 'node:path';
import { build } from 'esbuild';
import { ROOT } from './build-state.js';

const DIST = path.join(ROOT, 'dist');
const { dependencies } = JSON.parse(fs.readFileSync(path.join(ROOT, 'package.json'), 'utf8'));
/** These libraries have many modules, which take 18 and 90 ms to load one by one. */
const BUNDLED = ['@exodus/bytes', 'zod'];
const EXTERNAL = Object.keys(dependencies).filter((name) => !BUNDLED.includes(name));
/** What the library shares with tests that import single modules: its error class, idle threads and network timing. */
const SHARED_WITH_TESTS = /^\.\/(errors\.js|threads\/idle\.js|io\/http\/.*)$/;

const addressFrom = (folder, file) => `./${path.relative(folder, file).replaceAll(path.sep, '/')}`;

/** A module with all that it imports at once. */
function loadedWith(file, loaded = new Set()) {
  if (loaded.has(file)) return loaded;
  loaded.add(file);
  for (const [, specifier] of fs.readFileSync(file, 'utf8').matchAll(/^import [^;(]*'(\.[^']+)';/gm)) {
    loadedWith(path.resolve(path.dirname(file), specifier), loaded);
  }
  return loaded;
}

/**
 * Modules that are loaded late each use another few of those that `core` has loaded by then, so esbuild would scatter
 * those over dozens of files. If each imports all of `core`, they stay in one.
 */
function importingCore(core, isLate = () => true) {
  const early = loadedWith(path.join(DIST, core));
  return (file) => {
    if (!file.startsWith(DIST) || early.has(file) || !isLate(addressFrom(DIST, file))) return '';
    return `import '${addressFrom(path.dirname(file), path.join(DIST, core))}';`;
  };
}

function rewritingFor(folder, preambleOf) {
  const rewrite = ({ path: file }) => ({
    contents: (preambleOf(file) + fs.readFileSync(file, 'utf8'))
      // Modules find workers and other files by their own address, which must not change as they move to `folder`.
      .replaceAll('import.meta.url', `new URL('${addressFrom(folder, file)}', import.meta.url).href`)
      // Only in this form can esbuild leave out the parts of zod that nothing uses.
      .replace("import { z } from 'zod'", "import * as z from 'zod'"),
  });
  return { name: 'rewrite', setup: (bundler) => bundler.onLoad({ filter: /\.js$/ }, rewrite) };
}

function leavingOut(addresses) {
  const resolve = ({ path: specifier, resolveDir }) => {
    const address = addressFrom(DIST, path.resolve(resolveDir, specifier));
    return addresses.test(address) ? { path: address, external: true } : undefined;
  };
  return { name: 'leave out', setup: (bundler) => bundler.onResolve({ filter: /^\./ }, resolve) };
}

/** The entry points share their modules. What they import late goes to files of its own, and is still loaded late. */
function bundleInto(folder, entryPoints, preambleOf, plugins = []) {
  const outdir = path.join(DIST, folder);
  return build({
    absWorkingDir: DIST,
    entryPoints,
    outdir,
    allowOverwrite: true,
    bundle: true,
    splitting: true,
    external: EXTERNAL,
    platform: 'node',
    format: 'esm',
    plugins: [rewritingFor(outdir, preambleOf), ...plugins],
  });
}

/** Each is named after its path, which is how src/threads/thread.ts finds it. */
function workerEntries() {
  const names = fs.readdirSync(DIST, { recursive: true }).filter((name) => name.endsWith('worker.js'));
  const flattened = (name) => name.slice(0, -'.js'.length).replaceAll(path.sep, '-');
  return names.map((name) => ({ in: path.join(DIST, name), out: flattened(name) }));
}

/** Their licences ask that the notice go with each copy of their code. */
function writeNotices() {
  const noticeOf = (name) => `${name}\n\n${fs.readFileSync(path.join(ROOT, 'node_modules', name, 'LICENSE'), 'utf8')}`;
  fs.writeFileSync(path.join(DIST, 'THIRD-PARTY-NOTICES.txt'), BUNDLED.map(noticeOf).join('\n\n'));
}

export async function bundle() {
  writeNotices();
  const isSchemeCode = (address) => /^\.\/quant\/[^/]+\/(read|write|modes)/.test(address);
  await bundleInto('workers', workerEntries(), importingCore('quant/index.js', isSchemeCode));
  const isNotEntry = (address) => !['./cli/main.js', './cli/process.js'].includes(address);
  await bundleInto('cli', [path.join(DIST, 'cli/main.js')], importingCore('cli/program.js', isNotEntry));
  await bundleInto('.', [path.join(DIST, 'index.js')], importingCore('quant/index.js', isSchemeCode), [
    leavingOut(SHARED_WITH_TESTS),
  ]);
}
