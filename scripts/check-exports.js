// Every export must be named by a file that imports its module. What src/index.ts exports is for users.
import fs from 'node:fs';
import path from 'node:path';
import { ROOT } from './build-state.js';

const CHECKED = ['src', 'test', 'conformance', 'examples', 'scripts'];
const IMPORTERS = [...CHECKED, 'bench'];
/** If the patterns here stopped matching, they would find no exports and no faults. */
const FEWEST_EXPORTS = 500;
/** conformance/python/make_kernel_vectors.py imports it, in a program that it hands to Node. */
const READ_FROM_PYTHON = ['test/vectors/kernels/inputs.js'];

const EXPORT = /^export (?:async |abstract )?(?:function\*?|const|let|class|interface|type|enum) (\w+)/gm;
const RELATIVE_MODULE = /'(\.\.?\/[^']+\.js)'/g;

const filesIn = (folder) =>
  fs
    .readdirSync(path.join(ROOT, folder), { recursive: true })
    .filter((name) => /\.[jt]s$/.test(name))
    .map((name) => path.posix.join(folder, name.replaceAll(path.sep, '/')));

const texts = new Map(IMPORTERS.flatMap(filesIn).map((file) => [file, fs.readFileSync(path.join(ROOT, file), 'utf8')]));

function sourceOf(importer, specifier) {
  const file = path.posix.join(path.posix.dirname(importer), specifier);
  return file.replace(/^(?:dist|src)\/(.*)\.js$/, 'src/$1.ts');
}

/** By module, the words of all the files that import it. */
const wordsOfImporters = new Map([...texts.keys()].map((file) => [file, []]));
for (const [importer, text] of texts) {
  const words = new Set(text.match(/\w+/g));
  for (const [, specifier] of text.matchAll(RELATIVE_MODULE)) {
    wordsOfImporters.get(sourceOf(importer, specifier))?.push(words);
  }
}

const exported = CHECKED.flatMap(filesIn)
  .filter((file) => !READ_FROM_PYTHON.includes(file))
  .flatMap((file) => [...texts.get(file).matchAll(EXPORT)].map(([, name]) => ({ file, name })));
const unused = exported.filter(({ file, name }) => !wordsOfImporters.get(file).some((words) => words.has(name)));
for (const { file, name } of unused) console.error(`${file} exports ${name}, which nothing imports.`);
console.log(`${exported.length} exports checked.`);
if (unused.length > 0 || exported.length < FEWEST_EXPORTS) process.exit(1);
