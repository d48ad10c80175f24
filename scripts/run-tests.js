// Runs the *.test.js files below a folder; further words keep only the files whose path holds one of them.
// Loading the library and warming its threads costs more than most files' tests, so one process on each core takes
// file after file from a queue.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { run } from 'node:test';
import { spec } from 'node:test/reporters';
import { fileURLToPath } from 'node:url';

/** These measure their process, replace its globals, or share fixtures that must outlive a file's scratch folder. */
const NEEDS_OWN_PROCESS = /^conformance\/|^test\/(examples\/(docs|help)|fuzz\/(models|parsers))\./;
/** The manual's examples start a process for each command. `.ci/run` asks for them by name. */
const ONLY_BY_NAME = /^examples.(docs|help)\./;
/** These start first, so that no core is left to finish one of them alone. */
const SLOW = /promises|\/run\/|\/io\/|\/commands\//;

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const QUEUE_READER = path.join(ROOT, 'test/support/run-queue.js');

function findFiles(folder, words) {
  // Node 20 has no glob for this, and Node 22 no longer takes a folder.
  return fs
    .readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith('.test.js'))
    .filter((name) => (words.length === 0 ? !ONLY_BY_NAME.test(name) : words.some((word) => name.includes(word))))
    .map((name) => path.relative(ROOT, path.join(folder, name)).replaceAll(path.sep, '/'))
    .sort((a, b) => SLOW.test(b) - SLOW.test(a) || (a < b ? -1 : 1));
}

/** Gives the folder in which the processes find the list of files, and claim them. */
function makeQueue(files) {
  const queue = fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-queue-'));
  process.on('exit', () => fs.rmSync(queue, { recursive: true, force: true }));
  fs.writeFileSync(path.join(queue, 'files.json'), JSON.stringify(files));
  return queue;
}

const [folder, ...words] = process.argv.slice(2);
const files = findFiles(folder, words);
if (files.length === 0) {
  console.error(`No test file below ${folder} matches.`);
  process.exit(1);
}
const alone = files.filter((file) => NEEDS_OWN_PROCESS.test(file));
const queued = files.filter((file) => !alone.includes(file));
const isOffline = files.every((file) => file.startsWith('test/'));
const concurrency = os.availableParallelism();

// Test files share the cores, and the idle threads of llama.cpp and torch would otherwise spin on them.
process.env.OMP_WAIT_POLICY ??= 'PASSIVE';
process.env.KMP_BLOCKTIME ??= '0';
// Node would parse them at every start, and the offline tests trust only certificates that they make.
if (isOffline) delete process.env.NODE_EXTRA_CA_CERTS;
process.env.TEST_QUEUE = makeQueue(queued);

const readers = Array(Math.min(concurrency, queued.length)).fill(QUEUE_READER);
run({ files: [...alone.map((file) => path.join(ROOT, file)), ...readers], concurrency })
  .on('test:fail', () => {
    process.exitCode = 1;
  })
  .compose(new spec())
  .pipe(process.stdout);
