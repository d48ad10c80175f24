// Compiles the native searches with the system's C compiler. Nothing is downloaded.
// As a script it runs after an install, where it builds only what the package lacks, and never fails.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import os from 'node:os';
import path from 'node:path';
import { fileURLToPath } from 'node:url';

const require = createRequire(import.meta.url);
const HERE = fileURLToPath(new URL('.', import.meta.url));
const DIST = path.join(HERE, '../dist');
/** src/kernels/back-end.ts looks for it there. */
export const MODULE = path.join(DIST, `searches-${process.platform}-${process.arch}.node`);

/** A fused multiply-add would round otherwise than llama.cpp does. */
const FLAGS = ['-std=gnu11', '-O3', '-ffp-contract=off', '-fPIC', '-fvisibility=hidden', '-Wall', '-Wextra'];
const INSTRUCTION_SETS = {
  avx2: ['-mavx2', '-DLANES=8'],
  avx512: ['-mavx512f', '-DLANES=16'],
};

/** CC may hold flags too, as in `ccache gcc`. */
function runCompiler(...args) {
  const [program, ...own] = (process.env.CC || 'cc').trim().split(/\s+/);
  const { status, error, stderr } = spawnSync(program, [...own, ...args], { cwd: HERE, encoding: 'utf8' });
  if (error?.code === 'ENOENT') throw new Error(`there is no C compiler named ${program}`);
  if (status !== 0) throw new Error(`${program} failed:\n${error?.message ?? stderr}`);
}

/** Compiles the searches for each instruction set, and links them with the sources and flags of `rest`. */
export function link(rest, moreFlags = []) {
  if (process.arch !== 'x64' || process.platform === 'win32') throw new Error('they are for x86-64 on Linux and macOS');
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-native-'));
  try {
    const objects = [];
    for (const [name, flags] of Object.entries(INSTRUCTION_SETS)) {
      for (const source of ['searches', 'affine', 'lattice']) {
        objects.push(path.join(folder, `${source}-${name}.o`));
        runCompiler(...FLAGS, ...flags, ...moreFlags, '-c', `${source}.c`, '-o', objects.at(-1));
      }
    }
    runCompiler(...FLAGS, ...moreFlags, ...objects, ...rest);
  } finally {
    fs.rmSync(folder, { recursive: true, force: true });
  }
}

export function compile(output, moreFlags) {
  const headers = `-I${require('node-api-headers').include_dir}`;
  // Node itself provides Node-API's functions, when it loads the module.
  const linking = process.platform === 'darwin' ? ['-bundle', '-undefined', 'dynamic_lookup'] : ['-shared'];
  link([headers, ...linking, 'module.c', '-o', output], moreFlags);
}

export function buildIfPossible() {
  try {
    compile(MODULE);
  } catch (error) {
    console.error(
      `weightsmith will use WebAssembly, which is slower. The native searches were not built: ${error.message}`,
    );
  }
}

/** An archive carries the module of the machine that packed it, which may have had another system or C library. */
function loads() {
  try {
    return Boolean(require(MODULE));
  } catch {
    return false;
  }
}

// A clone has no dist/ yet, and its own build comes next.
const isScript = process.argv[1] === fileURLToPath(import.meta.url);
if (isScript && fs.existsSync(DIST) && !loads()) buildIfPossible();
