// Records a release, from a built checkout of it: node test/promises/record.js CHECKOUT NAME
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { scratchFolder } from '../support/scratch.js';
import { COMMAND_LINES, JOBS, runJob, STOPPED, writeInputs } from './cases.js';
import { packSkeletons, skeletonOf } from './skeleton.js';
import { answersOf, exportedNames, flagsOf } from './surface.js';

const [root, name] = [path.resolve(process.argv[2]), process.argv[3]];
const library = await import(pathToFileURL(path.join(root, 'dist/index.js')));
const recordFolder = fileURLToPath(new URL(name, import.meta.url));
const save = (file, content) => fs.writeFileSync(path.join(recordFolder, file), content);

function errorCodes() {
  const [table] = /EXIT_CODES = \{[^}]*\}/.exec(fs.readFileSync(path.join(root, 'src/errors.ts'), 'utf8'));
  const codes = [...table.matchAll(/^ {2}'?([\w-]+)'?:/gm)].map(([, code]) => code);
  return Object.fromEntries(codes.map((code) => [code, new library.WeightsmithError(code, '').exitCode]));
}

/** With the place of its receipt, relative to `folder`. */
async function recordJob(destination, folder) {
  const { receipt } = await runJob(library, destination, { folder, output: folder });
  const isFolder = fs.statSync(path.join(folder, destination), { throwIfNoEntry: false })?.isDirectory();
  const place = isFolder ? `${destination}/weightsmith.receipt.json` : `${receipt.files[0].name}.receipt.json`;
  const stored = JSON.parse(fs.readFileSync(path.join(folder, place), 'utf8'));
  return { destination, place, receipt: stored };
}

async function recordJournal(folder) {
  const output = scratchFolder();
  const stop = new AbortController();
  const onProgress = ({ doneBytes, totalBytes }) => doneBytes > totalBytes / 2 && stop.abort();
  await runJob(library, STOPPED, { folder, output, signal: stop.signal, onProgress }).catch(() => {});
  const place = fs.readdirSync(output, { recursive: true }).find((file) => path.basename(file) === 'journal');
  return { place, text: fs.readFileSync(path.join(output, place), 'utf8') };
}

const folder = scratchFolder();
await writeInputs(folder);
const jobs = [];
for (const destination of Object.keys(JOBS)) jobs.push(await recordJob(destination, folder));

fs.mkdirSync(recordFolder, { recursive: true });
save('receipts.jsonl', jobs.map((job) => `${JSON.stringify(job)}\n`).join(''));
const skeletons = jobs.map(({ place, receipt }) => skeletonOf(path.dirname(path.join(folder, place)), receipt));
save('skeletons.br', packSkeletons(skeletons));
save('journal.json', JSON.stringify(await recordJournal(folder)));
const surface = {
  exports: exportedNames(root),
  functions: Object.keys(library),
  errorCodes: errorCodes(),
  flags: await flagsOf(root, new Set(COMMAND_LINES.map((line) => line.split(' ')[0]))),
  answers: await answersOf(root, folder),
};
save('surface.json', JSON.stringify(surface));
