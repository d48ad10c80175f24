import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { audit, convert, readValues } from '../../dist/index.js';
import { valueCount } from '../../examples/sample/model.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { hubForTest } from '../support/hub-server.js';
import { peftAdapter, peftPair } from '../support/lora.js';
import { bagOf, counting, listed, mapFile, mapped } from '../support/maps.js';
import { edited, jsonIn, recipeFile, toFolder } from '../support/mlx.js';
import { fileHash, fingerprints, floatsOf, floatTensor, safetensorsWith, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const llama = toyLlama();

test('each step gives the values worked out by hand, and the run accounts for them', async () => {
  const experts = Array.from({ length: 11 }, (_, number) => counting(`e.${number}.w`, [1], number));
  const integers = { name: 'ids', dtype: 'U8', shape: [2, 2], data: Buffer.from([1, 2, 3, 4]) };
  const others = [
    counting('old.7.w', [2, 3]),
    counting('qkv', [2, 4]),
    counting('junk', [1]),
    counting('pair', [2, 2]),
  ];
  const result = await mapped(
    safetensorsWith([...experts, integers, ...others, floatTensor('wide', [2], [1.00390625, 1.01171875])]),
    { rename: 'old\\.(\\d+)\\.(w)', to: 'new.$1.$2$$' },
    { transpose: ['new.*', 'ids'] },
    { split: 'qkv', to: ['q', 'kv'], sizes: [1, 3], axis: -1 },
    { concatenate: ['kv', 'q'], to: 'kvq', axis: 1 },
    { stack: 'e\\.\\d+\\.(w)', to: 'e.$1' },
    { split: 'pair', to: 'column.$#', axis: 1 },
    { cast: ['wide', 'ids'], to: 'bf16' },
    { drop: 'junk', reason: 'unused' },
    { prefix: 'm.', match: 'kvq' },
  );
  const { ids, wide, ...floats } = result.tensors;
  assert.deepEqual(Object.fromEntries(Object.entries(floats).map(([name, tensor]) => [name, listed(tensor)])), {
    'new.7.w$': [
      [3, 2],
      [0, 3, 1, 4, 2, 5],
    ],
    'm.kvq': [
      [2, 4],
      [1, 2, 3, 0, 5, 6, 7, 4],
    ],
    'e.w': [[11, 1], [...experts.keys()]],
    'column.0': [[2], [0, 2]],
    'column.1': [[2], [1, 3]],
  });
  assert.deepEqual([ids.dtype, ...ids.data], ['U8', 1, 3, 2, 4]);
  // Both lie halfway, and go to the even neighbour.
  assert.deepEqual([wide.dtype, wide.data.toString('hex')], ['BF16', '803f823f']);
  assert.deepEqual(warningCodes(result), ['not-cast', 'dropped-tensors']);

  const { options, inputs, dropped, files } = result.receipt;
  assert.deepEqual(
    [options.map, inputs[0].name, dropped],
    ['map.yaml', 'map.yaml', [{ name: 'junk', reason: 'unused' }]],
  );
  assert.deepEqual(files[0].tensors.find(({ name }) => name === 'new.7.w$').from, ['old.7.w']);
  assert.equal(files[1].sha256, fileHash(`${result.file}.audit.json`));
});

test('a tensor of several units, which begin and end within rows, comes back whole', async () => {
  const source = bagOf({ w: [3, 401, 1001] });
  const cut = await mapped(
    source,
    { split: 'w', to: ['a', 'b'], sizes: [1, 1000], axis: 2 },
    { transpose: 'a', axes: [1, 0, 2] },
  );
  const whole = await mapped(
    cut.file,
    { transpose: 'a', axes: [1, 0, 2] },
    { concatenate: ['a', 'b'], to: 'w', axis: 2 },
  );
  assert.deepEqual(await fingerprints(whole.file), await fingerprints(source));
});

test('empty tensors and scalars go through the steps', async () => {
  const { tensors } = await mapped(
    bagOf({ empty: [2, 0], full: [2, 2], void: [0, 4], 's.0': [], 's.1': [] }),
    { concatenate: ['empty', 'full'], to: 'both', axis: 1 },
    { split: 'void', to: ['left', 'right'], axis: 1 },
    { transpose: 'left' },
    { cast: 'right', to: 'f16' },
    { stack: 's.*', to: 'vector' },
  );
  assert.deepEqual(listed(tensors.both), [
    [2, 2],
    [0, 1, 2, 3],
  ]);
  assert.deepEqual([tensors.left.shape, tensors.right.shape, tensors.vector.shape], [[2, 0], [0, 2], [2]]);
});

test('a cast that overflows is an error at its step', async () => {
  const output = scratchPath('out.safetensors');
  const map = mapFile({ cast: 'w', to: 'f16' });
  const job = convert(safetensorsWith([floatTensor('w', [2], [1, 70_000])]), output, { map });
  await refuses(job, 'overflow', /line 3, column \d+: tensor w has a value beyond F16/);
  assertNothingWritten(output);
});

const FUSE = [
  { concatenate: ['q', 'k', 'v'].map((part) => `(.*)\\.${part}_proj\\.weight`), to: '$1.qkv.weight' },
  { rename: 'model\\.(.*)', to: 'net.$1' },
];
const UNFUSE = [
  { rename: 'net\\.(.*)', to: 'model.$1' },
  { split: '(.*)\\.qkv\\.weight', to: ['q', 'k', 'v'].map((part) => `$1.${part}_proj.weight`), sizes: [256, 128, 128] },
];

test("a map mends a remote source before it meets its architecture's table", async (context) => {
  const turn = { transpose: '.*\\.(qkv|down_proj)\\.weight' };
  const { folder } = await toFolder(llama, { map: mapFile(...FUSE, turn) });
  await refuses(toGguf(folder), 'missing-tensor');
  await hubForTest(
    context,
    Object.fromEntries(fs.readdirSync(folder).map((name) => [name, fs.readFileSync(path.join(folder, name))])),
  );
  const mended = await toGguf('hf://acme/tiny', { map: mapFile(turn, ...UNFUSE), type: 'q8_0', name: 'Tiny' });
  assert.equal(fileHash(mended.file), fileHash((await toGguf(llama, { type: 'q8_0', name: 'Tiny' })).file));
  assert.deepEqual(JSON.parse(fs.readFileSync(`${mended.file}.audit.json`)).preserved_processor_metadata, []);
});

test("MLX's parts and per-module settings follow their weight, and whole rows keep their codes", async () => {
  const { folder: source } = await toFolder(llama, { type: 'mlx-4bit', recipe: recipeFile('down_proj=mlx-8bit') });
  const fused = await toFolder(source, {
    map: mapFile(...FUSE, { stack: '.*\\.up_proj\\.weight', to: 'up.weight', axis: 1 }),
  });
  const { quantization } = jsonIn(fused.folder, 'config.json');
  assert.deepEqual(
    Object.keys(quantization).filter((key) => key.includes('.')),
    ['net.layers.0.mlp.down_proj', 'net.layers.1.mlp.down_proj'],
  );
  const unstack = { split: 'up\\.weight', to: 'net.layers.$#.mlp.up_proj.weight', axis: 1 };
  const back = await toFolder(fused.folder, { map: mapFile(unstack, ...UNFUSE) });
  assert.deepEqual(await fingerprints(back.folder), await fingerprints(source));

  const name = 'model.layers.0.self_attn.k_proj.weight';
  const turns = [{ transpose: [name, '.*0.*v_proj.*'] }, { cast: name, to: 'f32' }];
  await refuses(mapped(source, ...turns), 'bad-shape', /^After the steps of map.yaml: .*k_proj/);
  const turned = await mapped(source, ...turns, { drop: '.*embed.*' });
  const { values } = (await readValues(source, [name])).get(name);
  assert.deepEqual(
    floatsOf(turned.tensors[name]),
    values.map((_, at) => values[(at % 128) * 256 + Math.floor(at / 128)]),
  );
  assert.equal(turned.tensors[name.replace('k_', 'v_')].dtype, 'BF16');
  assert.ok(warningCodes(turned).includes('dequantized'));

  const there = { transpose: name };
  await refuses(
    toFolder(source, { map: mapFile(there, { cast: name, to: 'f32' }, there), recipe: recipeFile('k_proj=mlx-4bit') }),
    'requantize',
    /k_proj/,
  );
  await refuses(mapped(source, { rename: name, to: 'k' }), 'bad-map', /must end in \.weight/);
  const onScales = { rename: 'model\\.norm\\.weight', to: name.replace('weight', 'scales') };
  await refuses(mapped(source, onScales), 'bad-map', /both mapped to .*k_proj.scales/);
});

test("bitsandbytes' six parts and its list of float modules follow their weight", async () => {
  const quantized = await toFolder(llama, { type: 'bnb-nf4' });
  const source = await edited(quantized.folder, (_, config) => {
    config.quantization_config.llm_int8_skip_modules = ['lm_head', 'model.embed_tokens', 'model.norm', 'unknown'];
  });
  const map = mapFile({ drop: 'model\\.norm.*' }, { prefix: 'lm.' }, { cast: '.*0\\.mlp\\.up.*', to: 'f16' });
  const { folder } = await toFolder(source, { map });
  const [before, after] = [await fingerprints(source), await fingerprints(folder)];
  const copied = Object.keys(before).filter((name) => !/^model\.norm|0\.mlp\.up/.test(name));
  for (const name of copied) assert.equal(after[`lm.${name}`], before[name], name);
  assert.equal(Object.keys(after).length, copied.length + 1);
  assert.deepEqual(jsonIn(folder, 'config.json').quantization_config.llm_int8_skip_modules, [
    'lm.lm_head',
    'lm.model.embed_tokens',
    'unknown',
    'lm.model.layers.0.mlp.up_proj',
  ]);

  // Its parts record its shape, so they cannot be copied for another.
  const name = 'model.layers.0.self_attn.q_proj.weight';
  const { tensors } = await mapped(source, { stack: name, to: name });
  assert.deepEqual([tensors[name].dtype, tensors[name].shape], ['BF16', [1, 256, 256]]);
});

test('a method that is not decoded keeps its settings true where it can, and warns', async () => {
  const planned = async (settings) => {
    const source = toyLlama({ written: settings });
    const result = await toFolder(source, { map: mapFile({ prefix: 'lm.' }) });
    return [jsonIn(result.folder, 'config.json'), warningCodes(result)];
  };
  const [config, codes] = await planned({
    quantization_config: { quant_method: 'other', ignore: ['re:.*gate', 'model.layers.1'] },
  });
  assert.deepEqual(config.quantization_config.ignore, ['re:.*gate', 'lm.model.layers.1']);
  assert.deepEqual(codes, ['ungrouped-parts', 'stale-config']);
});

test('a GGUF keeps its blocks where whole rows move', async () => {
  const { file } = await toGguf(llama, { type: 'q8_0' });
  const halves = { split: 'token_embd\\.weight', to: 'half.$#', parts: 2 };
  const cut = await toGguf(file, { map: mapFile(halves, { transpose: 'blk\\.0\\.attn_k\\.weight' }) });
  const types = Object.fromEntries(cut.files[0].tensors.map(({ name, dtype }) => [name, dtype]));
  assert.deepEqual([types['half.1'], types['blk.0.attn_k.weight']], ['Q8_0', 'F32']);
  const whole = await toGguf(cut.file, { map: mapFile({ concatenate: 'half.*', to: 'token_embd.weight' }) });
  assert.equal((await fingerprints(whole.file))['token_embd.weight'], (await fingerprints(file))['token_embd.weight']);
});

test('an adapter is merged first, under the names that it was trained with', async () => {
  const module = 'model.layers.0.self_attn.q_proj';
  const [lora, map] = [peftAdapter(peftPair(module, 256, 256)), mapFile(...FUSE)];
  const atOnce = await toFolder(llama, { lora, map, threads: 1 });
  const inTurn = await toFolder((await toFolder(llama, { lora, threads: 1 })).folder, { map, threads: 1 });
  assert.deepEqual(await fingerprints(atOnce.folder), await fingerprints(inTurn.folder));
});

test('convert saves the audit that audit gives, and its output passes it', async () => {
  const map = mapFile(...FUSE);
  const { folder } = await toFolder(llama, { map });
  assert.deepEqual(jsonIn(folder, 'weightsmith.audit.json'), await audit(llama, { map }));
  const again = await audit(folder, { against: path.join(folder, 'weightsmith.audit.json') });
  assert.equal(again.fault_count, 0);
  const totals = ({ mapped: rows }) => rows.reduce((sum, { shape }) => sum + valueCount(shape), 0);
  assert.equal(totals(again), totals(await audit(llama)));
});
