// Installs the package outside the checkout in each way that the README gives, and converts a model with it.
// The git routes install the last commit. npm's exit code alone does not show that a command exists.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { availableBackEnds } from '../dist/kernels/back-end.js';
import { MODULE } from '../native/build.js';
import { fingerprints } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { CASES } from '../test/vectors/models/cases.js';
import { expectedFingerprints } from '../test/vectors/models/index.js';
import { ROOT } from './build-state.js';

const run = (cwd, program, ...args) =>
  execFileSync(program, args, { cwd, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] });
const npm = (cwd, ...args) => run(cwd, 'npm', ...args, '--no-audit', '--no-fund', '--loglevel=error');
const gitUrl = `git+${pathToFileURL(ROOT).href.replace(/\/$/, '')}`;
const model = CASES.llama.build();

async function check(route, convertInto) {
  const output = scratchPath('out.gguf');
  convertInto(output);
  assert.deepEqual(await fingerprints(output), expectedFingerprints('llama', 'q4_k_m'));
  assert.equal(JSON.parse(fs.readFileSync(`${output}.receipt.json`)).kernels, availableBackEnds()[0]);
  console.log(`Converted with the package installed ${route}.`);
}

function installGlobally(specifier, afterInstall = () => {}) {
  const prefix = scratchFolder();
  const archive = npm(prefix, 'pack', specifier).trim().split('\n').at(-1);
  npm(prefix, 'install', '--global', '--prefix', prefix, `./${archive}`);
  afterInstall(path.join(prefix, 'lib/node_modules/weightsmith'));
  return (output) => run(prefix, path.join(prefix, 'bin', 'weightsmith'), 'convert', model, output, '--type', 'q4_k_m');
}

/** As if the archive had been packed with no compiler. */
function buildAgain(installed) {
  fs.rmSync(path.join(installed, 'dist', path.basename(MODULE)));
  npm(installed, 'run', 'postinstall');
}

function installAsLibrary() {
  const project = scratchFolder();
  const program = `import { convert, type WriteResult } from 'weightsmith';
    const result: WriteResult = await convert(process.argv[2], process.argv[3], { type: 'q4_k_m' });
    console.log(result.receipt?.files[0].sha256);`;
  fs.writeFileSync(path.join(project, 'package.json'), '{ "type": "module" }');
  fs.writeFileSync(path.join(project, 'use.ts'), program);
  npm(project, 'install', gitUrl);
  const strictest = ['--strict', '--exactOptionalPropertyTypes', '--skipLibCheck', 'false'];
  const compiler = path.join(ROOT, 'node_modules/typescript/bin/tsc');
  run(project, process.execPath, compiler, 'use.ts', ...strictest, '--module', 'nodenext');
  return (output) => run(project, process.execPath, 'use.js', model, output);
}

await check('from `npm pack` of the checkout', installGlobally(ROOT));
await check('from `npm pack` of a git URL', installGlobally(gitUrl, buildAgain));
await check('as a typed library from a git URL', installAsLibrary());
