// Whole small models with one file damaged, through the jobs that plan from them.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { readGguf } from '../../dist/containers/gguf/read.js';
import { arrayValue, scalarValue } from '../../dist/containers/gguf/values.js';
import { ggufHeader } from '../../dist/containers/gguf/write.js';
import { cast, convert, getMetadata, inspect, pack, quantize } from '../../dist/index.js';
import { inspectionReport, metadataReport } from '../../dist/report/inspection.js';
import { writtenReport } from '../../dist/report/written.js';
import { convertTokenizer } from '../../dist/tokenizers/convert.js';
import { rebuildTokenizer } from '../../dist/tokenizers/from-gguf/rebuild.js';
import { bagOf, textFile } from '../support/maps.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { publishedFolder } from '../support/quantized-sources.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { FAMILIES } from '../vectors/architectures/families.js';
import { CASES } from '../vectors/quantized-sources/cases.js';
import { byteLevel, sentencePiece } from '../vectors/tokenizers/cases.js';
import { boundedSource, fuzz } from './harness.js';
import { fromAny, mutatedBytes, mutatedJson, mutatedText } from './mutations.js';
import * as samples from './samples.js';

const unpainted = (_, text) => text;
const OUTPUT = scratchPath('out');

async function inspectSoundly(source) {
  const inspection = await inspect(source);
  assert.ok(Number.isFinite(inspection.bitsPerWeight));
  assert.match(inspectionReport(inspection, false, unpainted), /Parameters/);
}

async function planSoundly(job, source, options) {
  const result = await job(source, OUTPUT, { ...options, dryRun: true });
  for (const file of result.files) {
    assert.ok(Number.isSafeInteger(file.bytes), file.name);
    for (const { name, shape, offset, bytes } of file.tensors) {
      assert.ok([...shape, offset, bytes].every(Number.isSafeInteger) && offset + bytes <= file.bytes, name);
    }
  }
  assert.match(writtenReport(result, OUTPUT, 0, unpainted), /Nothing was written/);
}

const llama = toyLlama({ config: { hidden_size: 64, intermediate_size: 64 } });
const mlx = (await toFolder(toyExperts(), { type: 'mlx-4bit', threads: 1 })).folder;
const FOLDERS = [
  llama,
  mlx,
  toyGpt2({ config: { n_embd: 64 } }),
  ...Object.keys(FAMILIES).map((name) => toyModel(name)),
];
/** Keys that the samples lack, and that lead elsewhere. */
const SETTINGS = [
  ['rope_scaling', { rope_type: 'llama3', factor: 8, low_freq_factor: 1, high_freq_factor: 4 }],
  ['rope_scaling', { type: 'yarn', factor: 4, original_max_position_embeddings: 64 }],
  ['quantization', { bits: 4, group_size: 64 }],
  ['quantization_config', { quant_method: 'bitsandbytes', load_in_4bit: true }],
  ['head_dim', 2 ** 31],
  ['text_config', { num_hidden_layers: 4096 }],
  ['eos_token_id', [1, 2]],
];
const configs = fromAny(FOLDERS, (folder) =>
  mutatedJson(jsonIn(folder, 'config.json'), SETTINGS).map((config) => ({ folder, config })),
);

function withConfig({ folder, config }) {
  fs.writeFileSync(path.join(folder, 'config.json'), JSON.stringify(config));
  return folder;
}

const FOLDER_JOBS = fc.constantFrom(
  [convert, { type: 'mlx-4bit' }],
  [convert, { to: 'hf', type: 'f16' }],
  [convert, { type: 'bnb-nf4', splitExperts: true }],
  [cast, {}],
  [pack, {}],
);

fuzz(
  'config.json',
  { inputs: fc.tuple(configs, fc.noBias(FOLDER_JOBS)), runs: 40, reaches: ['accepted', 'bad-config'] },
  async ([model, [job, options]]) => {
    await inspectSoundly(withConfig(model));
    await planSoundly(job, model.folder, options);
  },
);

// Each that gets as far as its tokenizer starts a thread, so these are few.
fuzz('config.json to GGUF', { inputs: configs, runs: 6, reaches: ['accepted'] }, (model) =>
  planSoundly(convert, withConfig(model), { to: 'gguf', type: 'q8_0' }),
);

const published = await Promise.all(Object.keys(CASES).map((name) => publishedFolder(name)));
const quantizations = fromAny(published, (folder) =>
  mutatedJson(jsonIn(folder, 'config.json'), [['meta', { quantizer: { toString: 1 } }]]).map((config) => ({
    folder,
    config,
  })),
);

fuzz('quantization_config', { inputs: quantizations, runs: 40, reaches: ['accepted'] }, async (model) => {
  await inspectSoundly(withConfig(model));
  await planSoundly(convert, model.folder, { type: 'f16' });
});

const bag = bagOf(samples.MAP_SHAPES);
const maps = fc.oneof(
  mutatedJson(samples.MAP).map((map) => JSON.stringify(map)),
  mutatedText(JSON.stringify(samples.MAP, null, 1), samples.MAP_WORDS),
);

fuzz('map', { inputs: maps, runs: 50, reaches: ['accepted', 'bad-map'] }, (map) =>
  planSoundly(convert, bag, { map: textFile(map) }),
);

const tokenizers = fromAny([byteLevel().files, sentencePiece().files], (files) =>
  fromAny(Object.keys(files), (name) => {
    const mutated = name.endsWith('.json') ? mutatedJson(files[name]) : mutatedBytes(Buffer.from(files[name]));
    return mutated.map((content) => ({ ...files, [name]: content }));
  }),
);

fuzz(
  'tokenizer files',
  { inputs: fc.tuple(tokenizers, fc.boolean()), runs: 100, reaches: ['accepted', 'bad-tokenizer'] },
  ([contents, hasModel]) => {
    const kept = Object.entries(contents).filter(([name]) => hasModel || name !== 'tokenizer.model');
    const files = kept.map(([name, content]) => {
      const isJson = name.endsWith('.json');
      return [name, { name, location: name, bytes: Buffer.from(isJson ? JSON.stringify(content) : content) }];
    });
    const request = { rows: 320, config: contents['config.json'] };
    const { metadata } = convertTokenizer({ folder: 'model', files: new Map(files), request });
    assert.equal(Buffer.from(metadata.get('tokenizer.ggml.tokens').bytes).readUInt32LE(4), request.rows);
  },
);

const { file: gguf } = await toGguf(toyModel('qwen3Moe'), { type: 'f16', threads: 1 });
const original = fs.readFileSync(gguf);
const header = await readGguf(boundedSource(original));
const data = original.subarray(header.tensors[0].offset);

const GGUF_VALUES = [
  undefined,
  ...[0, 1, 3, 4096, 2 ** 31, 2 ** 32 - 1].map((value) => scalarValue('uint32', value)),
  ...[NaN, Infinity, 0.5, -1].map((value) => scalarValue('float32', value)),
  ...['', 'llama', 'qwen35moe', 'constructor'].map((value) => scalarValue('string', value)),
  scalarValue('uint64', 2n ** 64n - 1n),
  scalarValue('bool', true),
  arrayValue('uint32', []),
  arrayValue('int32', [0, -1]),
  arrayValue('string', ['a']),
];
const keys = [...header.metadata.keys(), 'split.count', 'split.no', 'qwen3moe.nextn_predict_layers'];
const change = fc.tuple(...[keys, GGUF_VALUES].map((choices) => fc.noBias(fc.constantFrom(...choices))));
const metadatas = fc
  .array(change, { minLength: 1, maxLength: 3 })
  .map((changes) => new Map([...new Map([...header.metadata, ...changes])].filter(([, value]) => value)));
const withMetadata = metadatas.map((metadata) => {
  const layout = ggufHeader(metadata, header.tensors);
  return Buffer.concat([Buffer.concat([layout.header], layout.tensors[0].offset), data]);
});
const tensorInfosStart = original.indexOf(header.tensors[0].name) - 8;
const withTensorInfos = mutatedBytes(original.subarray(tensorInfosStart, header.tensors[0].offset)).map((infos) =>
  Buffer.concat([original.subarray(0, tensorInfosStart), infos, data]),
);
const GGUF_JOBS = fc.constantFrom(
  [quantize, { type: 'q4_k_m' }],
  [convert, { to: 'gguf', type: 'q3_k_l', maxShardSize: 50_000 }],
);
const ggufs = fc.oneof(withMetadata, withTensorInfos);

fuzz(
  "a GGUF's metadata and tensor list",
  { inputs: fc.tuple(ggufs, fc.noBias(GGUF_JOBS)), runs: 40, reaches: ['accepted', 'bad-header'] },
  async ([bytes, [job, options]]) => {
    fs.writeFileSync(gguf, bytes);
    await inspectSoundly(gguf);
    assert.match(metadataReport((await getMetadata(gguf, [])).entries, false, unpainted), /^Key/);
    await planSoundly(job, gguf, options);
  },
);

const dialects = fc.noBias(fc.constantFrom('hf', 'mlx'));

fuzz('a GGUF to a folder', { inputs: fc.tuple(ggufs, dialects), runs: 16, reaches: ['accepted'] }, ([bytes, to]) => {
  fs.writeFileSync(gguf, bytes);
  return planSoundly(convert, gguf, { to });
});

fuzz(
  "a GGUF's tokenizer is rebuilt, or left out with a warning",
  { inputs: metadatas, runs: 40, reaches: ['accepted'] },
  (metadata) => {
    const { files, warnings } = rebuildTokenizer({ metadata, rows: 300 });
    if (files.size === 0) assert.equal(warnings[0].code, 'no-tokenizer');
    else assert.equal(JSON.parse(Buffer.from(files.get('tokenizer.json'))).model.type, 'BPE');
  },
);
