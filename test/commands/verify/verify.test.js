import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { z } from 'zod';
import { CONVERT } from '../../../dist/commands/convert/index.js';
import { batchesOf, replayTensors } from '../../../dist/commands/verify/replay/compare.js';
import { cast, convert, editMetadata, join, pack, quantize, verify } from '../../../dist/index.js';
import { withJob } from '../../../dist/run/job.js';
import { receiptJsonSchema } from '../../../dist/run/receipt-schema.js';
import { refuses, warningCodes } from '../../support/command.js';
import { commandLine } from '../../support/command-line.js';
import { ggufWith } from '../../support/gguf.js';
import { folderWith, isolateProcess, startHub } from '../../support/hub-server.js';
import { datMatrix, importanceEntries } from '../../support/imatrix.js';
import { flipByte } from '../../support/long-jobs.js';
import { peftAdapter, peftPair } from '../../support/lora.js';
import { mapFile } from '../../support/maps.js';
import { jsonIn, recipeFile, toFolder, toyExperts } from '../../support/mlx.js';
import { floatTensor, safetensorsWith, startingWith, toGguf, toyGpt2, toyLlama } from '../../support/models.js';
import { scratchFolder, scratchPath } from '../../support/scratch.js';
import { dictionary, pickle, tensor, zipOf } from '../../support/torch.js';
import { assertSound, copyOf, editJson, found, statuses } from '../../support/verify.js';

const RECEIPT = 'weightsmith.receipt.json';
const POINTER = 'version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n';
const UP = 'model.layers.1.mlp.up_proj.weight';
const ALL = ['files', 'config', 'tensors', 'tokenizer', 'values', 'hashes', 'source'];
const shard = (number, count = 3) => `model-0000${number}-of-0000${count}.safetensors`;
const bytesTensor = (name, dtype, bytes) => ({ name, dtype, shape: [bytes.length], data: Buffer.from(bytes) });
const published = JSON.parse(fs.readFileSync(new URL('../../../docs/receipt.schema.json', import.meta.url), 'utf8'));
const publishedSchema = z.fromJSONSchema(published);
const checkReceipt = (file) => publishedSchema.parse(JSON.parse(fs.readFileSync(file, 'utf8')));

const llama = toyLlama({ shards: 3 });
const tuned = toyLlama({ shards: 3, edit: startingWith(UP, [0.5]) });
const casted = (await toFolder(llama, {}, cast)).folder;

describe('without a receipt', () => {
  test('every damaged file is listed, and the sound ones are still scanned', async () => {
    const model = toyLlama({ shards: 4, edit: (all) => startingWith(all.at(-1).name, [Number.NaN])(all) });
    const { weight_map: shards } = jsonIn(model, 'model.safetensors.index.json');
    const [cut, lost, pointer, whole] = [1, 2, 3, 4].map((number) => shard(number, 4));
    fs.truncateSync(path.join(model, cut), 5000);
    fs.rmSync(path.join(model, lost));
    fs.writeFileSync(path.join(model, pointer), POINTER);
    fs.truncateSync(path.join(model, 'tokenizer.json'), 500);
    fs.writeFileSync(path.join(model, 'config.json'), '{');
    editJson(path.join(model, 'model.safetensors.index.json'), (index) =>
      Object.assign(index.weight_map, { ghost: whole }),
    );
    const { status, stdout } = await commandLine(['verify', model, '--json']);
    const findings = found(JSON.parse(stdout));
    assert.equal(status, 1);
    assert.deepEqual(findings.slice(0, -1), [
      `truncated ${cut}`,
      `missing-shard ${lost}`,
      `lfs-pointer ${pointer}`,
      'index-mismatch model.safetensors.index.json',
      'bad-json config.json',
      'bad-json tokenizer.json',
    ]);
    assert.equal(shards[findings.at(-1).replace('non-finite ', '')], whole);
  });

  test('missing, surplus and misshapen tensors are each named', async () => {
    const edit = (tensors) => [
      ...tensors.filter(({ name }) => ![UP, 'lm_head.weight', 'model.norm.weight'].includes(name)),
      floatTensor('model.norm.weight', [2], [1, 1]),
      floatTensor('model.layers.7.input_layernorm.weight', [1], [1]),
      floatTensor('score.weight', [1], [1]),
    ];
    const verification = await verify(toyLlama({ edit, config: { tie_word_embeddings: false } }));
    assert.deepEqual(found(verification), [
      `missing-tensor ${UP}`,
      'missing-tensor lm_head.weight',
      'unexpected-tensor model.layers.7.input_layernorm.weight',
      'bad-shape model.norm.weight',
    ]);
    assert.deepEqual(warningCodes(verification), ['unexpected-tensor']);
  });

  test('an infinite mask and a tokenizer that does not convert are no faults', async () => {
    const model = toyGpt2({ edit: (all) => [...all, floatTensor('h.0.attn.masked_bias', [1], [-Infinity])] });
    fs.writeFileSync(path.join(model, 'tokenizer.json'), '{"model":{"type":"Unigram","vocab":[["a",0]]}}');
    const verification = await verify(model);
    assertSound(verification, ...ALL.slice(0, 5));
    assert.deepEqual([statuses(verification).hashes, statuses(verification).source], ['skipped', 'skipped']);
  });

  test('a large tokenizer with more tokens than rows is a finding', async () => {
    const model = copyOf(llama);
    const vocab = Array.from({ length: 5000 }, (_, id) => [`${id}`.padEnd(220), 0]);
    fs.writeFileSync(path.join(model, 'tokenizer.json'), JSON.stringify({ model: { type: 'Unigram', vocab } }));
    assert.deepEqual(found(await verify(model)), ['bad-tokenizer tokenizer.json']);
  });

  test('each float type has its own NaN and infinities', async () => {
    const everyByte = Array.from({ length: 256 }, (_, byte) => byte);
    const fp8 = ['F8_E4M3', 'F8_E5M2', 'F8_E8M0', 'F8_E4M3FNUZ'].map((dtype) => bytesTensor(dtype, dtype, everyByte));
    const doubles = Buffer.from(Float64Array.of(1e300, -Infinity).buffer);
    const long = new Float32Array(2 ** 20 + 3).fill(Number.NaN, -4);
    const file = safetensorsWith([
      { name: 'F64', dtype: 'F64', shape: [2], data: doubles },
      floatTensor('long', [long.length], long),
      floatTensor('codes', [1], [Number.NaN], 'BF16'),
      floatTensor('codes.absmax', [1], [Infinity], 'BF16'),
      ...fp8,
      bytesTensor('up_proj_scales', 'U8', [127, 255]),
    ]);
    fs.writeFileSync(path.join(path.dirname(file), 'config.json'), '{"quantization_config":{"format":"mxfp4"}}');
    const { findings } = await verify(file);
    assert.deepEqual(
      Object.fromEntries(findings.map(({ tensor, message }) => [tensor, /has (.*?)\./.exec(message)[1]])),
      {
        F64: '1 infinite value',
        long: '4 NaN values',
        'codes.absmax': '1 infinite value',
        F8_E4M3: '2 NaN values',
        F8_E5M2: '6 NaN values and 2 infinite values',
        F8_E8M0: '1 NaN value',
        F8_E4M3FNUZ: '1 NaN value',
        up_proj_scales: '1 NaN value',
      },
    );
  });

  test("a NaN in a GGUF block's scale is found", async () => {
    const data = Buffer.alloc(34, 1).fill(0x7e, 1, 2);
    const verification = await verify(ggufWith({ tensors: [{ name: 'q', shape: [32], type: 8, data }] }));
    assert.deepEqual([found(verification), statuses(verification).tensors], [['non-finite q'], 'skipped']);
  });

  test("a PyTorch view is judged by its own values, not its storage's", async () => {
    const view = (offset, shape, strides) => tensor({ elements: 4, offset, shape, strides });
    const views = { even: view(0, [2], [2]), odd: view(1, [2], [2]), transposed: view(0, [2, 2], [1, 2]) };
    const file = zipOf(pickle(dictionary(views)), { 0: Buffer.from(Float32Array.of(1, Number.NaN, 2, 3).buffer) });
    assert.deepEqual(found(await verify(file)).sort(), ['non-finite odd', 'non-finite transposed']);
  });

  test('what names no model is an error, but a folder that lost its weights is a finding', async () => {
    await refuses(verify(scratchPath('none')), 'not-found');
    await refuses(verify(scratchFolder()), 'not-found');
    await refuses(verify(path.join(llama, 'config.json')), 'bad-index');
    await refuses(verify(llama, { source: llama }), 'not-found', /needs a receipt/);
    await refuses(verify(llama, { inputs: ['a'] }), 'usage');
    assert.deepEqual(found(await verify(folderWith({ 'config.json': '{}' }))), ['not-found']);
  });
});

describe('with a receipt', () => {
  test('the damaged tensor, header or side file is named, locally and over HTTP in one reading', async (context) => {
    const model = copyOf(casted);
    const [first, second] = jsonIn(model, RECEIPT).files;
    const damaged = first.tensors.at(-1);
    const inModel = (name) => path.join(model, name);
    flipByte(inModel(first.name), damaged.offset);
    const bytes = fs.readFileSync(inModel(second.name));
    fs.writeFileSync(inModel(second.name), bytes.fill('x', bytes.indexOf('"pt"') + 1, bytes.indexOf('"pt"') + 2));
    fs.appendFileSync(inModel('config.json'), ' ');
    fs.rmSync(inModel('conversion_manifest.json'));
    fs.writeFileSync(inModel('stray.gguf'), '');
    const local = await verify(inModel(RECEIPT));
    assert.deepEqual(found(local), [
      `hash-mismatch ${damaged.name}`,
      `hash-mismatch ${second.name}`,
      'size-mismatch config.json',
      'missing-file conversion_manifest.json',
      'unlisted-file stray.gguf',
    ]);
    assert.match(local.findings[1].message, /header or the padding/);

    const hub = await startHub(model);
    context.after(() => hub.close());
    isolateProcess({ HF_ENDPOINT: hub.url });
    assert.deepEqual(found(await verify('hf://acme/tiny')), found(local));
    const sent = hub.requests
      .filter(({ url }) => url.includes(first.name))
      .reduce((sum, each) => sum + each.bytesSent, 0);
    assert.ok(sent >= first.bytes && sent < 1.3 * first.bytes, `${sent} of ${first.bytes}`);
  });

  test('a file of several stretches is hashed on a thread', async () => {
    const large = (name) => bytesTensor(name, 'U8', Buffer.alloc(3 * 2 ** 20 + 1, name));
    const file = scratchPath('out.safetensors');
    const { files } = await convert(safetensorsWith(['a', 'b', 'c'].map(large)), file);
    flipByte(file, files[0].tensors[1].offset + 2 ** 21);
    assert.deepEqual(found(await verify(file, { threads: 4 })), ['hash-mismatch b']);
  });

  test("a cast's manifest stands in for it, for the source too", async () => {
    const model = copyOf(casted);
    fs.rmSync(path.join(model, RECEIPT));
    fs.renameSync(
      path.join(model, 'conversion_manifest.json'),
      path.join(model, 'MTPLX_FP16_CONVERSION_MANIFEST.json'),
    );
    flipByte(path.join(model, shard(1)), fs.statSync(path.join(model, shard(1))).size - 2);
    const changed = jsonIn(model, 'model.safetensors.index.json').weight_map[UP];
    const verification = await verify(model, { source: tuned });
    assert.deepEqual(found(verification), [`hash-mismatch ${shard(1)}`, `source-differs ${changed}`]);
  });

  test('a version-1 receipt opens, with any added keys; a bad or newer one does not', async () => {
    const vector = fs.readFileSync(new URL('../../vectors/receipt-v1.json', import.meta.url), 'utf8');
    const file = safetensorsWith([bytesTensor('a', 'U8', [1, 2, 3])], { padding: 4 });
    const withReceipt = (edit) => {
      fs.writeFileSync(`${file}.receipt.json`, vector);
      editJson(`${file}.receipt.json`, edit);
      return verify(file);
    };
    assertSound(await withReceipt((receipt) => Object.assign(receipt.files[0], { later: 1 })), 'hashes');
    await refuses(
      withReceipt((receipt) => Object.assign(receipt, { formatVersion: 2 })),
      'unsupported',
      /version 2.*Upgrade/,
    );
    for (const change of [{ name: '../x' }, { name: '/etc/passwd' }, { sha256: 1 }, { bytes: 3 }]) {
      const verification = await withReceipt((receipt) => Object.assign(receipt.files[0], change));
      assert.deepEqual(found(verification), ['bad-receipt in.safetensors.receipt.json']);
    }
  });

  test('the published schema is current', () => {
    assert.deepEqual(published, receiptJsonSchema(), 'Run scripts/make-receipt-schema.js.');
  });
});

describe('--source', () => {
  test('confirms a cast, in a short report', async () => {
    const { status, stdout } = await commandLine(['verify', casted, '--source', llama]);
    assert.deepEqual([status, stdout.match(/ passed /g).length], [0, ALL.length]);
    checkReceipt(path.join(casted, RECEIPT));
  });

  test('confirms a pack from a source that has moved; its layers are judged one by one', async () => {
    const source = toyExperts();
    const { folder } = await toFolder(source, { type: 'mlx-4bit' }, pack);
    assertSound(await verify(folder, { source: copyOf(source) }), 'tensors', 'values', 'hashes', 'source');
    checkReceipt(path.join(folder, RECEIPT));

    const [lost, cut] = [0, 1].map((layer) => `packed_experts/layer_0${layer}.bin`);
    for (const name of [RECEIPT, lost]) fs.rmSync(path.join(folder, name));
    fs.truncateSync(path.join(folder, cut), 10);
    assert.deepEqual(found(await verify(folder)), [`missing-shard ${lost}`, `truncated ${cut}`]);
  });

  test('confirms joined parts with an adapter, which has to be found', async () => {
    const { hidden_size: inputs, intermediate_size: outputs } = jsonIn(llama, 'config.json');
    const lora = peftAdapter(peftPair(UP.replace('.weight', ''), outputs, inputs));
    const folder = scratchPath('out');
    await convert(llama, folder, { type: 'mlx-4bit', lora, maxShardSize: 70_000, part: { index: 1, count: 1 } });
    await join(folder);
    await refuses(verify(folder, { source: llama }), 'not-found', /the adapter case-.*--input/);
    assertSound(await verify(folder, { source: llama, inputs: [lora] }), ...ALL);
    checkReceipt(path.join(folder, RECEIPT));
  });

  test('confirms a split GGUF through edits and without its recipe, and then its quantization', async () => {
    const recipe = recipeFile('ffn_down=f32');
    const { file, files } = await toGguf(llama, { type: 'f16', recipe, maxShardSize: 1_500_000 });
    const [first, second] = files.map(({ name }) => path.join(path.dirname(file), name));
    await editMetadata(first, [
      { set: 'general.name', value: 'Another, longer name' },
      { delete: 'general.size_label' },
    ]);
    const edited = await verify(second, { source: llama });
    assertSound(edited, ...ALL);
    assert.deepEqual(warningCodes(edited), ['recipe-missing']);
    assert.match(edited.checks[5].detail, new RegExp(`${files.length} files`));
    checkReceipt(`${first}.receipt.json`);

    const imatrix = datMatrix(importanceEntries(files.flatMap(({ tensors }) => tensors)));
    const output = scratchPath('q.gguf');
    await quantize(first, output, { type: 'q4_0', imatrix });
    fs.renameSync(imatrix, path.join(path.dirname(output), path.basename(imatrix)));
    assertSound(await verify(output, { source: first }), ...ALL);
    checkReceipt(`${output}.receipt.json`);
  });

  test('names what another source gives otherwise, with a map that was renamed', async () => {
    const map = mapFile({ cast: 'model\\.norm\\.weight', to: 'f16' });
    const { file } = await toGguf(llama, { type: 'q8_0', map });
    fs.renameSync(map, `${map}.renamed`);
    const differences = async (source) => found(await verify(file, { source, inputs: [`${map}.renamed`] }));
    assert.deepEqual(await differences(tuned), ['source-differs blk.1.ffn_up.weight']);
    assert.deepEqual(await differences(toyLlama({ config: { rope_theta: 7 } })), ['source-differs out.gguf']);
  });

  test('a receipt cannot lead to a file outside the usual folders', async () => {
    const model = copyOf(casted);
    const options = { recipe: recipeFile('a=f16'), lora: '../adapter' };
    editJson(path.join(model, RECEIPT), (receipt) => Object.assign(receipt, { command: 'convert', options }));
    fs.mkdirSync(path.join(model, options.lora));
    await refuses(verify(model, { source: llama }), 'not-found', /the recipe \/.* and the adapter \.\.\/adapter/);
  });

  test('batches keep a weight whole, and give the checksums of one run', async () => {
    const options = { type: 'bnb-nf4' };
    const { receipt } = await toFolder(llama, options);
    const replayed = {};
    await withJob(options, async (opened) => {
      const { job, plan } = await CONVERT.plan(opened, llama, scratchPath('out'));
      const batches = batchesOf(plan, 0.6 * receipt.files[0].bytes);
      assert.ok(batches.length > 1);
      for await (const batch of replayTensors(job, plan, scratchFolder(), batches)) {
        for (const [{ name }, checksum] of batch) replayed[name] = checksum;
      }
    });
    assert.deepEqual(replayed, Object.fromEntries(receipt.files[0].tensors.map(({ name, xxh64 }) => [name, xxh64])));
  });
});
