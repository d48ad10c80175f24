// What the Markdown pages refer to in their prose must exist.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { architecturesTable, TABLE } from '../../scripts/write-architectures.js';
import { headingsIn, PAGES, ROOT, readPage, withoutCode } from '../support/markdown.js';

const { scripts } = JSON.parse(readPage('package.json'));
const exists = (name) => fs.existsSync(path.join(ROOT, name));
const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');

/** Each match in the pages' prose that fails the check, with its page. */
const faultsOf = (pattern, isSound) =>
  PAGES.flatMap((page) =>
    [...withoutCode(readPage(page)).matchAll(pattern)]
      .filter(([, ...groups]) => !isSound(page, ...groups))
      .map(([text]) => `${page}: ${text}`),
  );

test('links lead to a file and a heading', () => {
  const leadsSomewhere = (page, file, anchor) => {
    const target = file ? path.posix.join(path.posix.dirname(page), file) : page;
    return exists(target) && (!anchor || headingsIn(readPage(target)).map(anchorOf).includes(anchor));
  };
  assert.deepEqual(faultsOf(/\]\((?!https:)([^)#]*)(?:#([^)]*))?\)/g, leadsSomewhere), []);
});

test('source files that are named exist', () => {
  const PATH = /`(?:node )?((?:src|kernels|test|conformance|bench|scripts|examples|\.ci)\/[a-z\d/.-]*)`/g;
  assert.deepEqual(
    faultsOf(PATH, (_, name) => exists(name)),
    [],
  );
});

test('npm scripts exist, and so do the tests that they are asked for', () => {
  const isRunnable = (_, script, words = '') => {
    if (!['test', 'conformance'].includes(script)) return script in scripts;
    const files = fs
      .readdirSync(path.join(ROOT, script), { recursive: true })
      .filter((name) => name.endsWith('.test.js'));
    return words.split(/\s+/).every((word) => files.some((name) => name.includes(word)));
  };
  assert.deepEqual(faultsOf(/npm (?:run |(?=test))(\w+)(?: -- ([^`]+))?`/g, isRunnable), []);
});

test('the table of architectures is what `node scripts/write-architectures.js` makes of the registry', async () => {
  const unpadded = (text) => text.replace(/ +/g, ' ').replace(/-{2,}/g, '-');
  const [table] = TABLE.exec(readPage('docs/reference/architectures.md'));
  assert.equal(unpadded(table), unpadded(await architecturesTable()));
});
