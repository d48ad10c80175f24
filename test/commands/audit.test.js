import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { audit } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { isolateProcess, startHub } from '../support/hub-server.js';
import { bagOf, mapFile, textFile } from '../support/maps.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { ACTIONS, toyWallOss, writeNormalizer } from '../support/wall-oss.js';

const FAULTS = ['missing', 'unexpected', 'duplicate', 'shape_mismatched'];
const faultsOf = (result) => Object.fromEntries(FAULTS.map((key) => [key, result[key]]));
const reportOf = async (...words) => (await commandLine(['audit', ...words])).stdout;
const layers = (shapes, numbers = [0, 1, 2]) =>
  Object.fromEntries(
    numbers.flatMap((n) => Object.entries(shapes).map(([name, shape]) => [name.replace('N', n), shape])),
  );

test('each kind of fault is listed, and an audit as the target gives the same ones', async () => {
  const source = bagOf({ ok: [2], a: [1], b: [1], extra: [7], turned: [2, 3], junk: [1] });
  const against = bagOf({ ok: [2], one: [1], absent: [5], turned: [3, 2] });
  const map = mapFile({ rename: 'a|b', to: 'one' }, { drop: 'junk', reason: 'unused' });
  const result = await audit(source, { against, map });
  assert.deepEqual(faultsOf(result), {
    missing: [{ destination: 'absent', dtype: 'F32', shape: [5] }],
    unexpected: [{ destination: 'extra', dtype: 'F32', shape: [7], source: 'extra' }],
    duplicate: [{ destination: 'one', expected_shape: [1], sources: ['a', 'b'] }],
    shape_mismatched: [
      { destination: 'turned', dtype: 'F32', expected_shape: [3, 2], shape: [2, 3], source: 'turned' },
    ],
  });
  assert.deepEqual(result.mapped, [{ destination: 'ok', dtype: 'F32', shape: [2], source: 'ok' }]);
  assert.deepEqual([result.fault_count, result.dropped], [4, [{ reason: 'unused', source: 'junk' }]]);
  assert.deepEqual(Object.keys(result), Object.keys(result).sort());

  // As PowerShell's > saves it.
  const earlier = textFile(Buffer.from(`\ufeff${JSON.stringify(result)}`, 'utf16le'), 'audit.json');
  assert.deepEqual(faultsOf(await audit(source, { against: earlier, map })), faultsOf(result));
  const broken = textFile('{"format_version": 1, "mapped": [{"destination": 3}]}', 'audit.json');
  await refuses(audit(source, { against: broken }), 'bad-json', /mapped.0.destination/);
});

const MENDABLE = {
  'a prefix': [layers({ 'h.N.q': [2], 'h.N.k': [2] }), layers({ 'm.h.N.q': [2], 'm.h.N.k': [2] }), 1],
  'a changed start': [{ 'a.x': [1], 'a.y': [2], z: [3] }, { 'b.c.x': [1], 'b.c.y': [2], z: [3] }, 1],
  'a start that right names share': [{ x: [1], y: [2], z: [3] }, { 'b.x': [1], 'b.y': [2], z: [3] }, 2],
  'renames with transposes': [
    layers({ 'h.N.wq': [2, 3], 'h.N.wk': [2, 3] }),
    layers({ 'l.N.q': [3, 2], 'l.N.k': [3, 2] }),
    4,
  ],
  'one odd layer': [{ ...layers({ 'h.N.w': [2, 3] }), 'h.1.w': [3, 2] }, layers({ 'h.N.w': [2, 3] }), 1],
  'a convolution': [{ conv: [4, 2, 3, 3] }, { conv: [4, 3, 3, 2] }, 1],
  'odd characters': [{ "it's (a)\u001b[2J": [2] }, { $1: [2] }, 1],
};

for (const [name, [from, to, steps]] of Object.entries(MENDABLE)) {
  test(`the steps that the report suggests mend ${name} when pasted`, async () => {
    const [source, against] = [bagOf(from), bagOf(to)];
    const result = await audit(source, { against });
    const report = await reportOf(source, '--against', against);
    assert.ok(!report.includes('\u001b'));
    assert.equal(result.suggestions.length, steps, report);
    const map = textFile(/version: 1\n.*?\n\n/s.exec(report)[0]);
    assert.equal((await audit(source, { against, map })).fault_count, 0, report);
  });
}

test('a suggestion says when spelling alone chose it, and none is made without a fitting shape', async () => {
  const result = await audit(bagOf({ w1: [2], w3: [2], n: [3], lost: [9] }), {
    against: bagOf({ gate: [2], up: [2], norm: [3], new: [8] }),
  });
  const doubts = Object.fromEntries(result.suggestions.map(({ step, ambiguous }) => [step.rename, ambiguous]));
  assert.deepEqual(doubts, { w1: true, w3: true, n: false });
});

test('the command folds faults by pattern and exits 1, or 0 without one', async () => {
  const source = bagOf(layers({ 'h.N.w': [2, 3] }));
  const [failed, passed, misused] = await Promise.all([
    commandLine(['audit', source, '--against', bagOf(layers({ 'h.N.w': [3, 2] }))]),
    commandLine(['audit', source, '--json', '--note', 'by=a=b', '--note', 'source_repository=x/y']),
    commandLine(['audit', source, '--note', 'by']),
  ]);
  assert.deepEqual([failed.status, passed.status, misused.status], [1, 0, 2]);
  assert.match(failed.stdout, /^h\.\{0-2\}\.w +3 +\[2, 3\], but the target has \[3, 2\]$/m);
  const { by, source_repository, mapping, mapped_count } = JSON.parse(passed.stdout);
  assert.deepEqual([by, source_repository, mapping, mapped_count], ['a=b', 'x/y', 'identity', 3]);
});

test('the report folds many names that differ only in their last part', async () => {
  const source = bagOf(Object.fromEntries([...'abcde'].map((dataset) => [`min.${dataset}`, [2]])));
  assert.match(await reportOf(source, '--against', bagOf({ w: [1] })), /^min\.\* +5 +\[2\]$/m);
});

test('a note cannot replace a finding', async () => {
  const source = bagOf({ w: [1] });
  for (const key of Object.keys(await audit(source)).filter((each) => !/repository|revision/.test(each))) {
    await refuses(audit(source, { notes: { [key]: 'x' } }), 'usage', /would replace/);
  }
  await refuses(audit(source, { notes: { ['__proto__']: 'x' } }), 'usage', /begins with a letter/);
});

test('the Hub serves as source or target from headers alone, and its commit is recorded', async (context) => {
  const commit = 'c'.repeat(40);
  const folder = toyLlama({ config: { vocab_size: 20_000 }, shards: 2 });
  const hub = await startHub(folder, { commit });
  context.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  const remote = await audit('hf://acme/tiny', { against: path.join(folder, 'model.safetensors.index.json') });
  assert.deepEqual(
    [remote.source_repository, remote.checkpoint_revision, remote.fault_count],
    ['acme/tiny', commit, 0],
  );
  assert.ok(hub.requests.reduce((sum, { bytesSent }) => sum + bytesSent, 0) < 1_000_000);
  await refuses(audit('hf://acme/tiny', { notes: { checkpoint_revision: 'main' } }), 'usage', /the source says c+/);

  const local = await audit(toyLlama({ dtype: 'F32' }), { against: 'hf://acme/tiny' });
  assert.equal(local.target_origin, `hf://acme/tiny@${commit}`);
  assert.ok(local.shape_mismatched.some(({ source }) => source === 'model.embed_tokens.weight'));
  assert.deepEqual([local.source_repository, warningCodes(local)], [null, ['dtype-differs']]);

  const cached = scratchPath(`models--acme--tiny/snapshots/${commit}`);
  fs.cpSync(toyLlama(), cached, { recursive: true });
  const { source_repository, checkpoint_revision } = await audit(cached);
  assert.deepEqual([source_repository, checkpoint_revision], ['acme/tiny', commit]);
});

test('normalizers are described from their contents, on the Hub too', async (context) => {
  const folder = toyWallOss();
  const hub = await startHub(folder);
  context.after(() => hub.close());
  isolateProcess({ HF_ENDPOINT: hub.url });
  const result = await audit('hf://acme/tiny');
  assert.deepEqual(result.normalizers[0], {
    dataset_count: 2,
    datasets: ['arm', 'v1.5'],
    file: 'normalizer_action.pth',
    global: false,
    per_dimension: true,
    per_horizon: false,
    statistic_keys: ['delta', 'min'],
    tensor_shape: [3],
  });
  assert.deepEqual(result.zero_ranges[0], { dataset: 'arm', dimensions: [1], file: 'normalizer_action.pth' });
  assert.equal(result.normalizer_semantics.ar_statistics_equal_flow_statistics, true);
  assert.deepEqual(result.preserved_processor_metadata, ['preprocessor_config.json', 'tokenizer.json']);
  assert.deepEqual(result.warnings, []);
  assert.match(await reportOf('hf://acme/tiny'), /^normalizer_action.pth +2 +delta and min +\[3\] +1$/m);

  writeNormalizer(path.join(folder, 'ar_normalizer_action.pth'), { ...ACTIONS, 'min.arm': [-1, 0, 2.5] });
  assert.equal((await audit(folder)).normalizer_semantics.ar_statistics_equal_flow_statistics, false);
});

test('other statistics get no formula, and a broken file only a warning', async () => {
  const folder = toyWallOss();
  writeNormalizer(path.join(folder, 'normalizer_propri.pth'), { mean: [1, 2, 3, 4], std: [1, 0, 1, 1] }, [2, 2]);
  fs.writeFileSync(path.join(folder, 'ar_normalizer_action.pth'), 'this is not a PyTorch file');
  fs.writeFileSync(path.join(folder, 'ema.pth'), '');
  const result = await audit(folder);
  const { global, per_horizon, statistic_keys } = result.normalizers[1];
  assert.deepEqual([global, per_horizon, statistic_keys], [true, true, ['mean', 'std']]);
  assert.deepEqual(Object.keys(result.normalizer_semantics), ['normalizer_action.pth', 'normalizer_propri.pth']);
  assert.deepEqual(warningCodes(result), ['ignored-files', 'unread-normalizer']);
});
