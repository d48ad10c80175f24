// Joins the compiled modules of the command, and those of the engine's threads, into fewer files.
// Node takes about a millisecond to load a module, and a conversion has over 200.
import fs from 'node:fs';
import path from 'node:path';
import { build } from 'esbuild';
import { ROOT } from './build-state.js';

const DIST = path.join(ROOT, 'dist');
const { dependencies } = JSON.parse(fs.readFileSync(path.join(ROOT, 'package.json'), 'utf8'));
/** Every command decodes text, and that library's many modules take 18 ms to load one by one. */
const EXTERNAL = Object.keys(dependencies).filter((name) => name !== '@exodus/bytes');

/** Modules find workers and other files by their own address, which must not change as they move to `folder`. */
function keepingAddresses(folder) {
  const rewrite = ({ path: file }) => {
    const relative = path.relative(folder, file).replaceAll(path.sep, '/');
    const address = `new URL('./${relative}', import.meta.url).href`;
    return { contents: fs.readFileSync(file, 'utf8').replaceAll('import.meta.url', address) };
  };
  return { name: 'keep addresses', setup: (bundler) => bundler.onLoad({ filter: /\.js$/ }, rewrite) };
}

/** Replaces an entry point. With `splitting`, what it imports late goes to files of its own, and is still loaded late. */
function bundleInPlace(name, { splitting }) {
  const file = path.join(DIST, name);
  const folder = path.dirname(file);
  return build({
    absWorkingDir: DIST,
    entryPoints: [file],
    outdir: folder,
    allowOverwrite: true,
    bundle: true,
    splitting,
    external: EXTERNAL,
    platform: 'node',
    format: 'esm',
    plugins: [keepingAddresses(folder)],
  });
}

export async function bundle() {
  await bundleInPlace('cli/main.js', { splitting: true });
  await bundleInPlace('engine/worker.js', { splitting: false });
  await bundleInPlace('engine/hash-worker.js', { splitting: false });
}
