// Compiles src/ to JavaScript, kernels/ to WebAssembly and native/ to a Node-API module, all into dist/.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { buildIfPossible } from '../native/build.js';
import { BUILD_STAMP, ROOT, sourceFingerprint } from './build-state.js';
import { linkPage } from './link-page.js';

async function compile(program, ...args) {
  const script = path.join(ROOT, 'node_modules', program);
  if (!fs.existsSync(script)) {
    console.error('The compilers are not installed. Run `npm install` in this folder first.');
    console.error('To install from a git URL, run `npm pack <URL>` and install the file that it writes.');
    process.exit(1);
  }
  // Compilers print to stderr only, so that `npm pack` keeps its stdout for the file name.
  const child = spawn(process.execPath, [script, ...args], { cwd: ROOT, stdio: ['ignore', 2, 2] });
  const [status] = await once(child, 'exit');
  return status === 0;
}

const fingerprint = sourceFingerprint();
fs.rmSync(BUILD_STAMP, { force: true });
fs.rmSync(path.join(ROOT, 'dist'), { recursive: true, force: true });
const compiling = Promise.all([
  compile('typescript/bin/tsc'),
  compile('assemblyscript/bin/asc.js', '--config', 'kernels/asconfig.json'),
]);
fs.mkdirSync(path.join(ROOT, 'dist'), { recursive: true });
buildIfPossible();
if ((await compiling).includes(false)) process.exit(1);
linkPage();
// Imported only now, so that a missing install is explained above.
const { bundle } = await import('./bundle.js');
await bundle();
fs.chmodSync(path.join(ROOT, 'dist/cli/main.js'), 0o755);
fs.writeFileSync(BUILD_STAMP, fingerprint);
