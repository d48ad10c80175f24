import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { readManifest } from '../../dist/containers/flat.js';
import { readGguf } from '../../dist/containers/gguf/read.js';
import { jsonValue } from '../../dist/containers/gguf/values.js';
import { readSafetensors, readShardIndex } from '../../dist/containers/safetensors.js';
import { readTorch } from '../../dist/containers/torch/read.js';
import { NO_FINDINGS } from '../../dist/engine/findings.js';
import { staysInFolder } from '../../dist/io/source.js';
import { assignRules } from '../../dist/recipes/assign.js';
import { readImportanceMatrix } from '../../dist/recipes/importance.js';
import { parseRules } from '../../dist/recipes/rules.js';
import { Journal } from '../../dist/run/journal.js';
import { readReceipt } from '../../dist/run/read-receipt.js';
import { decodeText } from '../../dist/text/decode.js';
import { parseJsonObject } from '../../dist/text/json.js';
import { formatDocument, parseDocument } from '../../dist/text/json-document.js';
import { parseSentencePieceModel } from '../../dist/tokenizers/sentencepiece.js';
import { datBytes, ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { scratchPath } from '../support/scratch.js';
import { vectorBytes } from '../support/torch.js';
import { sentencePiece } from '../vectors/tokenizers/cases.js';
import { boundedSource, fuzz } from './harness.js';
import { fromAny, mutatedBytes, mutatedJson, mutatedJsonFile, mutatedText } from './mutations.js';
import * as samples from './samples.js';

const isSize = (value) => Number.isSafeInteger(value) && value >= 0;

function assertWithin(file, tensors) {
  assert.equal(new Set(tensors.map(({ name }) => name)).size, tensors.length);
  for (const { name, shape, offset, bytes, strides } of tensors) {
    assert.ok([...shape, offset, bytes].every(isSize), name);
    // A view's `bytes` is its size once it is dense.
    assert.ok(bytes === 0 || offset + (strides ? 1 : bytes) <= file.length, name);
  }
}

const safetensorsFiles = fc.oneof(
  mutatedJsonFile(samples.SAFETENSORS_HEADER).map(samples.safetensorsBytes),
  mutatedBytes(samples.safetensorsBytes(Buffer.from(JSON.stringify(samples.SAFETENSORS_HEADER)))),
);
const HEADER_OUTCOMES = ['accepted', 'bad-header', 'truncated', 'limit-exceeded', 'unsupported'];

fuzz('safetensors', { inputs: safetensorsFiles, runs: 600, reaches: HEADER_OUTCOMES }, async (bytes) => {
  assertWithin(bytes, (await readSafetensors(boundedSource(bytes))).tensors);
});

fuzz('GGUF', { inputs: mutatedBytes(samples.GGUF), runs: 600, reaches: HEADER_OUTCOMES }, async (bytes) => {
  const { tensors, metadata } = await readGguf(boundedSource(bytes));
  assertWithin(bytes, tensors);
  for (const value of metadata.values()) assert.notEqual(jsonValue(value), undefined);
});

const TORCH_FILES = ['views.pt', 'zip64.pt', 'training.pt', 'views-legacy.pt', 'training-legacy.pt'].map(vectorBytes);
const TORCH_OUTCOMES = ['accepted', 'bad-pickle', 'bad-header', 'truncated'];

fuzz(
  'pickle and zip',
  { inputs: fromAny(TORCH_FILES, mutatedBytes), runs: 400, reaches: TORCH_OUTCOMES },
  async (bytes) => {
    assertWithin(bytes, (await readTorch(boundedSource(bytes))).tensors);
  },
);

const cutFiles = fromAny(TORCH_FILES, (file) =>
  fc.integer({ min: 32, max: file.length - 1 }).map((end) => file.subarray(0, end)),
);

fuzz('a PyTorch file cut anywhere is called truncated', { inputs: cutFiles, runs: 150, reaches: [] }, (bytes) =>
  assert.rejects(readTorch(boundedSource(bytes)), { code: 'truncated' }),
);

const jsonFiles = (sample, ...codes) => ({
  inputs: mutatedJsonFile(sample),
  runs: 300,
  reaches: ['accepted', 'bad-json', ...codes],
});

fuzz('JSON, and JSON for editing, which must agree', jsonFiles(samples.CONFIG), (bytes) => {
  const value = parseJsonObject(bytes, 'sample');
  const text = formatDocument(parseDocument(decodeText(bytes), 'sample'), { indent: 2 });
  assert.deepEqual(parseJsonObject(Buffer.from(text), 'copy'), value);
});

fuzz('shard index', jsonFiles(samples.SHARD_INDEX, 'bad-index'), async (bytes) => {
  const folder = path.resolve('model');
  for (const name of (await readShardIndex(boundedSource(bytes))).values()) {
    assert.ok(path.resolve(folder, name).startsWith(folder + path.sep), name);
  }
});

fuzz('flash-moe manifest', jsonFiles(samples.MANIFEST, 'bad-header'), async (bytes) => {
  assertWithin(samples.BLOB, (await readManifest(boundedSource(bytes), boundedSource(samples.BLOB))).tensors);
});

const RECEIPT = JSON.parse(fs.readFileSync(new URL('../vectors/receipt-v1.json', import.meta.url), 'utf8'));

fuzz('receipt', { ...jsonFiles(RECEIPT), runs: 100 }, async (bytes) => {
  const { files } = await readReceipt(boundedSource(bytes));
  assert.ok(files.every(({ name }) => staysInFolder(name)));
});

const pieceModels = mutatedBytes(sentencePiece().files['tokenizer.model']);

fuzz('SentencePiece model', { inputs: pieceModels, runs: 200, reaches: ['accepted'] }, (bytes) => {
  const pieces = parseSentencePieceModel(bytes)?.pieces ?? [];
  assert.ok(pieces.length < bytes.length || pieces.length === 0);
  assert.ok(
    pieces.every(({ text, score, type }) => text !== '' && typeof score === 'number' && Number.isInteger(type)),
  );
});

const entries = importanceEntries([
  { name: 'blk.0.attn_q.weight', shape: [4, 4] },
  { name: 'blk.0.ffn_up_exps.weight', shape: [2, 4, 4] },
]);
const MATRICES = { '.dat': datBytes(entries), GGUF: fs.readFileSync(ggufMatrix(entries)) };

for (const [format, sample] of Object.entries(MATRICES)) {
  const settings = { inputs: mutatedBytes(sample), runs: 200, reaches: ['accepted', 'bad-imatrix'] };
  fuzz(`importance matrix in ${format}`, settings, async (bytes) => {
    for (const { offset, values, counts } of (await readImportanceMatrix(boundedSource(bytes))).entries.values()) {
      assert.ok(isSize(offset) && isSize(values) && offset + 4 * values <= bytes.length);
      assert.ok(values % counts.length === 0 && counts.every(Number.isInteger));
    }
  });
}

for (const [reading, sample] of Object.entries({ segments: samples.RECIPE, search: samples.RECIPE.slice(8) })) {
  const settings = {
    inputs: mutatedText(sample, samples.RECIPE_WORDS),
    runs: 150,
    reaches: ['accepted', 'bad-recipe'],
  };
  fuzz(`recipe, read by ${reading}`, settings, async (bytes) => {
    const rules = await parseRules(decodeText(bytes), reading, 'sample');
    const { ruleOf } = assignRules({ reading, rules }, samples.RECIPE_NAMES);
    for (const name of samples.RECIPE_NAMES)
      assert.equal(
        ruleOf.get(name),
        rules.find(({ matches }) => matches(name)),
      );
  });
}

const IDENTITY = { release: '1', source: 's', options: 'o', plan: 'p' };
const area = scratchPath('area');

function journalOf(bytes) {
  fs.writeFileSync(path.join(area, 'journal'), bytes);
  const journal = new Journal(area, IDENTITY);
  journal.close();
  return journal;
}

const finished = (unit) => ({ checksum: 0xabcn + BigInt(unit), findings: { ...NO_FINDINGS, exact: unit } });
for (const unit of [0, 1, 2]) {
  const journal = new Journal(area, IDENTITY);
  journal.recordUnit(unit, finished(unit));
  journal.recordSourceHash(`file ${unit}`, 'f'.repeat(64));
  journal.close();
}
const JOURNAL = fs.readFileSync(path.join(area, 'journal'));

fuzz(
  'a damaged journal loses units, and changes none',
  { inputs: mutatedBytes(JOURNAL), runs: 150, reaches: ['accepted'] },
  (bytes) => {
    for (const [unit, found] of journalOf(bytes).units) assert.deepEqual(found, finished(unit));
  },
);

const lines = String(JOURNAL)
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line.slice(line.indexOf(' '))));
const withDigest = (json) => `\n${createHash('sha256').update(json).digest('hex').slice(0, 8)} ${json}`;
const journalText = (values) => values.map((value) => withDigest(JSON.stringify(value) ?? '')).join('');

fuzz(
  'a journal whose lines are whole, but wrong',
  { inputs: mutatedJson(lines).map(journalText), runs: 150, reaches: ['accepted'] },
  (text) => {
    const { units, sourceHashes } = journalOf(text);
    for (const [unit, { findings }] of units)
      assert.ok([unit, ...Object.values(findings)].every((each) => typeof each === 'number'));
    assert.ok([...sourceHashes].flat().every((each) => typeof each === 'string'));
  },
);
