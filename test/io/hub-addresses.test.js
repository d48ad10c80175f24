import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseHubPageUrl } from '../../dist/io/hub/reference.js';
import { hubForTest } from '../support/hub-server.js';

const NAMES = [
  'a-BF16.gguf',
  'a-Q4_K_M.gguf',
  'a.imatrix-Q8_0.gguf',
  'b-Q4_K_M.gguf',
  'mmproj-F16.gguf',
  'mtp-a-Q8_0.gguf',
  'z-f16.gguf',
  'zz/a-Q8_0-00001-of-00002.gguf',
  'zz/a-Q8_0-00002-of-00002.gguf',
];
const FILES = Object.fromEntries(NAMES.map((name) => [name, 'gguf']));

test('every way to write an address finds its file', async (t) => {
  const { hub, open, warnings } = await hubForTest(t, FILES, { revisions: ['main', 'v2'] });
  const page = `${hub.url}/acme/tiny`;
  for (const [target, expected] of [
    ['hf://models/acme/tiny', ''],
    ['hf://models/acme/tiny@v2/z-f16.gguf?download=true', '/z-f16.gguf'],
    ['hf://acme/tiny:F16', '/z-f16.gguf'],
    ['hf://acme/tiny:bf16@v2', '/a-BF16.gguf'],
    ['hf://acme/tiny@v2:q8_0', '/zz/a-Q8_0-00001-of-00002.gguf'],
    ['hf://acme/tiny?show_file_info=z-f16.gguf', '/z-f16.gguf'],
    [page, ''],
    [`${page}:F16`, '/z-f16.gguf'],
    [`${page}/tree`, ''],
    [`${page}/tree/v2/zz/`, '/zz'],
    [`${page}/blob/main/z-f16.gguf`, '/z-f16.gguf'],
    [`${page}/raw/main/z-f16.gguf`, '/z-f16.gguf'],
    [`${page}?library=llama-cpp-python&show_file_info=z-f16.gguf`, '/z-f16.gguf'],
    [`${page}/tree/main/zz?show_file_info=zz%2Fa-Q8_0-00002-of-00002.gguf`, '/zz/a-Q8_0-00002-of-00002.gguf'],
  ]) {
    const { folder, file } = await open(target);
    assert.equal(file ? `${folder.origin}/${file}` : folder.origin, `hf://acme/tiny@${hub.commit}${expected}`, target);
  }
  assert.deepEqual(warnings, []);
});

test('a tag that fits several files warns, and one that fits none lists them', async (t) => {
  const { open, warnings } = await hubForTest(t, FILES);
  assert.equal((await open('hf://acme/tiny:Q4_K_M')).file, 'a-Q4_K_M.gguf');
  assert.match(warnings[0].message, /also fits b-Q4_K_M\.gguf/);
  await assert.rejects(open('hf://acme/tiny:Q4_K'), { code: 'not-found', message: /It has a-BF16\.gguf, a-Q4_K_M/ });
  await assert.rejects(open('hf://acme/tiny?show_file_info=../x'), { code: 'usage' });
  await assert.rejects(open('hf://me:secret@acme/tiny'), (error) => !error.message.includes('secret'));
});

test('a mirror may have a path of its own, and plain files beside its pages', () => {
  const parse = (path) =>
    parseHubPageUrl(new URL(`https://mirror.invalid${path}`), new URL('https://mirror.invalid/hf'));
  assert.deepEqual(parse('/hf/a/b/tree/v1'), { repository: 'a/b', revision: 'v1', path: '' });
  for (const path of ['/a/b', '/hf/files/model.gguf', '/hf/a/b/c/model.gguf']) assert.equal(parse(path), undefined);
});
