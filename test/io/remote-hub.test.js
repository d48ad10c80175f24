import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { parseHubPageUrl, parseHubReference } from '../../dist/io/hub/reference.js';
import { readWhole } from '../../dist/io/source.js';
import { folderWith, hubForTest, isolateProcess } from '../support/hub-server.js';

const WEIGHTS = randomBytes(5000);
const FILES = { 'config.json': '{}', 'model.safetensors': WEIGHTS, 'sub/a b#.gguf': 'gguf', 'sub/deep/x.jinja': 'x' };
const MODEL = 'hf://acme/tiny/model.safetensors';
const contentOf = async (source) => Buffer.from(await readWhole(source));
const tokensSentTo = (hub, name) =>
  new Set(hub.requests.filter(({ server }) => server === name).map(({ headers }) => headers.authorization));

test('references and pasted URLs name a repository, a revision and a path', () => {
  const cases = [
    ['hf://gpt2', 'gpt2', 'main', ''],
    ['hf://gpt2@v1/x.bin', 'gpt2', 'v1', 'x.bin'],
    ['hf://a/b/sub/', 'a/b', 'main', 'sub'],
    ['hf://a/b/x@2.bin', 'a/b', 'main', 'x@2.bin'],
    ['hf://a/b@refs/pr/12/sub/x', 'a/b', 'refs/pr/12', 'sub/x'],
    ['hf://a/b@my%2Fbranch/x', 'a/b', 'my/branch', 'x'],
    ['https://huggingface.co/a/b', 'a/b', 'main', ''],
    ['https://huggingface.co/a/b/tree/refs%2Fpr%2F1/sub', 'a/b', 'refs/pr/1', 'sub'],
    ['https://hf.co/a/b/blob/v1/x%20y.gguf', 'a/b', 'v1', 'x y.gguf'],
    ['https://huggingface.co/gpt2/resolve/main/x.bin?download=true', 'gpt2', 'main', 'x.bin'],
  ];
  for (const [target, repository, revision, file] of cases) {
    const parsed = target.startsWith('hf:') ? parseHubReference(target) : parseHubPageUrl(new URL(target));
    assert.deepEqual(parsed, { repository, revision, path: file }, target);
  }
  assert.equal(parseHubPageUrl(new URL('https://huggingface.co/datasets/a/b/resolve/main/x')), undefined);
  assert.equal(parseHubPageUrl(new URL('https://huggingface.co.invalid/a/b')), undefined);
  for (const target of ['hf://', 'hf://a/..', 'hf://a/b@', 'hf://a/b@..%2Fx', 'hf://a/b/../x', 'hf://datasets/a/b']) {
    assert.throws(() => parseHubReference(target), { code: 'usage' }, target);
  }
});

test('a revision is pinned once, and every page is listed', async (t) => {
  const { hub, open } = await hubForTest(t, FILES, { revisions: ['refs/pr/1'], pageSize: 1 });
  const { folder, file } = await open('hf://acme/tiny@refs/pr/1');
  assert.deepEqual([folder.origin, file], [`hf://acme/tiny@${hub.commit}`, undefined]);
  assert.deepEqual(folder.names, ['config.json', 'model.safetensors']);
  assert.deepEqual(await contentOf(await folder.open('model.safetensors')), WEIGHTS);
  assert.equal(await folder.open('config.json'), await folder.open('config.json'));
  assert.ok(hub.requests.slice(1).every(({ server, url }) => server === 'cdn' || url.includes(hub.commit)));
});

test('a path is a subfolder or a file, and nested names open', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  const { folder, file } = await open('hf://acme/tiny/sub/a b#.gguf');
  assert.deepEqual([folder.origin, file], [`hf://acme/tiny@${hub.commit}/sub`, 'a b#.gguf']);
  assert.equal(String(await contentOf(await folder.open(file))), 'gguf');
  assert.equal((await folder.open('deep/x.jinja')).name, 'deep/x.jinja');
  for (const name of ['deep', 'absent/x', '../config.json']) assert.equal(await folder.open(name), undefined);
  assert.deepEqual((await open('hf://acme/tiny/sub')).folder.names, ['a b#.gguf']);
});

test('an old name follows its redirect, with the token, to the present one', async (t) => {
  const { hub, open } = await hubForTest(t, FILES, { access: 'private' });
  process.env.HF_TOKEN = hub.token;
  hub.fault({ url: /models\/old\//, status: 307, headers: { location: '/api/models/acme/tiny/revision/main' } });
  assert.equal((await open('hf://old')).folder.origin, `hf://acme/tiny@${hub.commit}`);
});

test('listed names that would leave the folder are passed over', async (t) => {
  const { hub, open, warnings } = await hubForTest(t, FILES);
  const entries = ['..', '../up', '..\\up', '/root', 'C:x', 'good'].map((name) => ({ type: 'file', path: name }));
  hub.fault({ url: /tree/, status: 200, body: JSON.stringify(entries) });
  assert.deepEqual((await open('hf://acme/tiny')).folder.names, ['good']);
  assert.equal(warnings.filter(({ code }) => code === 'unsafe-name').length, 5);
});

test('answers that are not the Hub’s are refused', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  hub.fault({ times: 1, status: 200, body: '<html>Sign in</html>' });
  hub.fault({ times: 1, status: 200, body: '{"sha":"../x"}' });
  hub.fault({ url: /tree/, status: 200, body: '[]', headers: { link: '<?again>; rel="next"' } });
  for (const message of [/HF_ENDPOINT/, /name and commit/, /no end/]) {
    await assert.rejects(open('hf://acme/tiny'), { code: 'network-failed', message });
  }
});

test('the token goes to the Hub only: not to the CDN, a foreign page or a plain URL', async (t) => {
  const { hub, openFile } = await hubForTest(t, FILES, { access: 'gated' });
  process.env.HF_TOKEN = hub.token;
  const page = JSON.stringify([{ type: 'file', path: 'model.safetensors', size: WEIGHTS.length }]);
  hub.fault({ url: /tree/, status: 200, body: '[]', headers: { link: `<${hub.cdnUrl}/page>; rel="next"` } });
  hub.fault({ url: /page/, status: 200, body: page });
  const source = await openFile(MODEL);
  assert.deepEqual(await contentOf(source), await contentOf(source));
  await openFile(`${hub.filesUrl}config.json`);
  await openFile(`${hub.url}/acme/tiny/resolve/main/config.json`);
  assert.deepEqual(tokensSentTo(hub, 'hub'), new Set([`Bearer ${hub.token}`]));
  assert.deepEqual(tokensSentTo(hub, 'cdn'), new Set([undefined]));
});

test('each place for a token beats the one before', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  const home = folderWith({
    '.cache/huggingface/token': 'home\n',
    'xdg/huggingface/token': '\ufeff xdg\r\n',
    'hf/token': 'hf',
    named: 'named',
  });
  const variables = { HF_ENDPOINT: `${hub.url}/`, HOME: home, USERPROFILE: home };
  for (const [name, value, expected] of [
    ['HF_TOKEN', ' ', 'Bearer home'],
    ['XDG_CACHE_HOME', path.join(home, 'xdg'), 'Bearer xdg'],
    ['HF_HOME', '~/hf', 'Bearer hf'],
    ['HF_TOKEN_PATH', '$HOME/named', 'Bearer named'],
    ['HF_TOKEN', ' variable\r\n', 'Bearer variable'],
    ['HF_HUB_DISABLE_IMPLICIT_TOKEN', 'yes', undefined],
  ]) {
    isolateProcess(Object.assign(variables, { [name]: value }));
    await open('hf://acme/tiny');
    assert.equal(hub.requests.at(-1).headers.authorization, expected);
  }
});

const INVALID_TOKEN = { status: 401, headers: { 'x-error-message': 'Invalid credentials hf_secret' } };
for (const [title, { target = MODEL, access = 'public', token = '', fault }, code, message] of [
  ['gated', { access: 'gated' }, 'access-denied', /acme\/tiny is gated.*set HF_TOKEN/],
  ['gated, with a token', { access: 'gated', token: 'hf_secret' }, 'access-denied', /gated.*token in HF_TOKEN/],
  ['private', { access: 'private' }, 'access-denied', /acme\/tiny is private or does not exist.*HF_TOKEN/],
  ['absent', { target: 'hf://acme/other', token: 'hf_secret' }, 'not-found', /acme\/other.*Check the name/],
  ['no revision', { target: 'hf://acme/tiny@v9' }, 'not-found', /acme\/tiny has no revision v9/],
  ['no path', { target: 'hf://acme/tiny/sub/no' }, 'not-found', /acme\/tiny has no file or folder sub\/no/],
  ['revoked token', { token: 'hf_secret', fault: INVALID_TOKEN }, 'access-denied', /rejected the token in HF_TOKEN/],
  ['mangled token', { token: 'hf_secret…' }, 'usage', /token in HF_TOKEN/],
  ['blocked CDN', { fault: { server: 'cdn', status: 403 } }, 'network-failed', /safetensors.*HTTP 403/],
]) {
  test(`one clear error, with no secret in it: ${title}`, async (t) => {
    const { hub, openFile, waits } = await hubForTest(t, FILES, { access });
    process.env.HF_TOKEN = token;
    if (fault) hub.fault(fault);
    const reading = openFile(target).then(readWhole);
    await assert.rejects(reading, { code, message });
    await assert.rejects(reading, (error) => !/hf_secret|signature/.test(error.message));
    assert.deepEqual(waits, []);
  });
}

function useCache(files) {
  const entries = Object.entries(files).map(([name, content]) => [`models--acme--tiny/${name}`, content]);
  process.env.HF_HUB_CACHE = folderWith(Object.fromEntries(entries));
}

test('cached files are found by snapshot or by blob, if their size is right', async (t) => {
  const { hub, open } = await hubForTest(t, FILES);
  useCache({
    [`snapshots/${hub.commit}/config.json`]: '[]',
    [`blobs/${hub.blobId('model.safetensors')}`]: WEIGHTS,
    [`snapshots/${hub.commit}/sub/deep/x.jinja`]: 'too long',
  });
  const { folder } = await open('hf://acme/tiny');
  assert.equal(String(await contentOf(await folder.open('config.json'))), '[]');
  assert.equal(String(await contentOf(await folder.open('sub/deep/x.jinja'))), 'x');
  const descriptor = (await folder.open('model.safetensors')).descriptor.number;
  assert.deepEqual(fs.readFileSync(descriptor), WEIGHTS);
  await folder.close();
  assert.throws(() => fs.fstatSync(descriptor), { code: 'EBADF' });
});

test('offline mode uses the cache alone', async (t) => {
  const { hub, open, openFile } = await hubForTest(t, FILES);
  process.env.HF_HUB_OFFLINE = 'true';
  useCache({
    'refs/main': `${hub.commit}\n`,
    [`snapshots/${hub.commit}/model.safetensors`]: WEIGHTS,
    [`snapshots/${hub.commit}/sub/cut.bin`]: 'cut',
    [`trees/${hub.commit}.json`]: JSON.stringify({ files: { 'sub/cut.bin': { size: 9 } } }),
  });
  const { folder } = await open('hf://acme/tiny');
  assert.deepEqual([folder.origin, folder.names], [`hf://acme/tiny@${hub.commit}`, ['model.safetensors']]);
  assert.deepEqual(await contentOf(await openFile(`${folder.origin}/model.safetensors`)), WEIGHTS);
  await assert.rejects(folder.open('sub/cut.bin'), { code: 'truncated' });
  for (const target of ['hf://acme/other', 'hf://acme/tiny@v2', 'hf://acme/tiny/config.json']) {
    await assert.rejects(open(target), { code: 'not-found', message: /HF_HUB_OFFLINE/ });
  }
  assert.deepEqual(hub.requests, []);
});
