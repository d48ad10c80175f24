import fs from 'node:fs';
import { test } from 'node:test';
import { inspect } from '../../dist/index.js';
import { refuses } from '../support/command.js';
import { dictionary, fileOf, pickle, tensor, text, vectorBytes, vectorFile, zipOf } from '../support/torch.js';

const one = tensor({ shape: [1] });
const inspectPickle = (...pieces) => inspect(zipOf(pickle(...pieces), { 0: Buffer.alloc(16) }));
const inspectTensor = (view) => inspectPickle(dictionary({ w: tensor(view) }));

test('files that are not plain state dictionaries are refused by name', async () => {
  await refuses(inspect(vectorFile('script.pt')), 'unsupported', /TorchScript/, /torch\.jit\.load/);
  await refuses(inspect(vectorFile('module.pt')), 'unsupported', /torch\.nn\.modules\.linear\.Linear/, /state_dict/);
  await refuses(inspect(vectorFile('big-endian.pt')), 'unsupported', /big-endian/);
  await refuses(inspect(vectorFile('compressed.pt')), 'unsupported', /data\.pkl compressed/, /zip -0/);
  await refuses(inspect(fileOf(pickle(dictionary({ a: text('b') })))), 'unknown-format', /torch\.save did not write/);
  const otherZip = Buffer.from(
    vectorBytes('nested.pt').toString('latin1').replaceAll('data.pkl', 'data.npy'),
    'latin1',
  );
  await refuses(inspect(fileOf(otherZip)), 'unknown-format', /zip file without the data\.pkl/);
});

test('a view must lie within its storage', async () => {
  await inspectTensor({ shape: [2, 2], strides: [1, 2] });
  await refuses(
    inspectTensor({ shape: [2, 2], strides: [1, 3] }),
    'bad-header',
    /tensor w.*byte 20 of a storage of 16/,
  );
  await refuses(inspectTensor({ shape: [4], offset: 1 }), 'bad-header', /tensor w/);
  await refuses(inspectTensor({ shape: [1], key: '9' }), 'bad-header', /lacks storage 9, which holds tensor w/);
  for (const view of [
    { shape: [2], strides: [-1] },
    { shape: [2], strides: [] },
    { shape: [1], offset: -1 },
  ]) {
    await refuses(inspectTensor(view), 'bad-pickle', /tensor w needs/);
  }
});

test('two tensors may not get one name', async () => {
  await refuses(inspectPickle(dictionary({ 'a.b': one, a: dictionary({ b: one }) })), 'unsupported', /join to a\.b/);
});

test('a damaged pickle says what is wrong with it', async () => {
  await refuses(inspectPickle('\xff'), 'bad-pickle', /0xff/);
  await refuses(inspectPickle('h\x07'), 'bad-pickle', /recalls value 7/);
  await refuses(inspectPickle('N(\x85'), 'bad-pickle', /lacks a value/);
  await refuses(inspectPickle('X\xff\xff\xff\xff'), 'bad-pickle', /stops before its end/);
});

test('each stated limit is kept', async () => {
  const past = (job, pattern) => refuses(job, 'limit-exceeded', pattern);
  await past(inspect(zipOf(100_000_001)), /100,000,000 bytes of pickle/);
  await past(inspectPickle('N0'.repeat(1_250_001)), /2,500,000 pickle instructions/);
  await past(inspectPickle('N', '\x85'.repeat(101)), /100 levels/);
  await past(inspectPickle('N', '2\x86'.repeat(60)), /2,500,000 entries/);
  await past(inspectPickle('(', 'N'.repeat(100_001), 't'), /100,000 entries that are not tensors/);
  const zip = fs.readFileSync(zipOf(pickle(one)));
  zip.writeUInt32LE(100_001, zip.indexOf('PK\x06\x06') + 32);
  await past(inspect(fileOf(zip)), /100,000 zip entries/);
  await past(inspectPickle(one, '2\x86'.repeat(16)), /50,000 tensors/);
  await past(inspectPickle(dictionary({ ['n'.repeat(1001)]: one })), /1,000 characters/);
  await past(inspectTensor({ shape: Array(33).fill(1) }), /32 axes, in tensor w/);
  await past(inspectTensor({ shape: [2 ** 40, 2 ** 40], strides: [0, 0] }), /repeated values, at tensor w/);
});
