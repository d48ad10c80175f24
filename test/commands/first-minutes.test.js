// What a newcomer meets first: the list of types, a mistyped one, a folder as a destination, wrapped messages
// and the library in an editor.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { convert, diff, list, quantize } from '../../dist/index.js';
import { modelNameOf, repositoryOf } from '../../dist/io/model-name.js';
import { wrapped } from '../../dist/report/terminal.js';
import { refuses, run } from '../support/command.js';
import { edited } from '../support/mlx.js';
import { toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { scratchFile, scratchFolder, scratchPath } from '../support/scratch.js';

const llama = toyLlama();

test("every type has advice, and the presets have the widths of llama-quantize's own list", async () => {
  const { types } = await list('types');
  assert.deepEqual(
    types.filter(({ note, bitsPerWeight }) => !note || !(bitsPerWeight > 1)),
    [],
  );
  // Its help gives these sizes in GiB for Llama 3 8B, which has 8.03 billion weights.
  for (const [name, gibibytes] of Object.entries({ q2_k: 2.96, q3_k_m: 3.74, q4_k_m: 4.58, q6_k: 6.14, q8_0: 7.96 })) {
    const { bitsPerWeight } = types.find((type) => type.name === name);
    assert.ok(Math.abs((bitsPerWeight * 8.03e9) / 8 / 2 ** 30 - gibibytes) < 0.02, name);
  }
});

test('with a model, each size is that of the conversion, and a type that it cannot have says why', async () => {
  const { types } = await list('types', { source: llama });
  for (const name of ['f16', 'q4_k_l', 'iq4_xs', 'mlx-3bit', 'bnb-nf4', 'w4a16']) {
    const { bytes, format } = types.find((type) => type.name === name);
    const planned = await convert(llama, scratchPath(format === 'gguf' ? 'out.gguf' : 'out'), {
      type: name,
      dryRun: true,
    });
    assert.equal(bytes, planned.bytes, name);
  }
  const fp8 = (await list('types', { source: toyGpt2() })).types.find(({ name }) => name === 'fp8');
  assert.deepEqual([fp8.bytes, /Conv1D/.test(fp8.note)], [undefined, true]);
});

test('a mistyped type gets a suggestion', async () => {
  const meant = {
    q4km: 'q4_k_m',
    fp16: 'f16',
    '4bit': 'q4_k_m, mlx-4bit or w4a16',
    'Q5-K-S': 'q5_k_s',
    nf4: 'bnb-nf4',
    constructor: '\\S+',
  };
  for (const [type, suggestion] of Object.entries(meant)) {
    await refuses(toGguf(llama, { type }), 'usage', new RegExp(`Did you mean ${suggestion}\\? .*list types`));
  }
});

test('a GGUF in a destination that ends in a slash is named after its model and type', async () => {
  const folder = `${scratchFolder()}/new/`;
  await convert(llama, folder, { threads: 1, to: 'gguf', type: 'bf16' });
  await quantize(path.join(folder, 'llama-BF16.gguf'), folder, { threads: 1, type: 'q4_k' });
  assert.deepEqual(
    fs.readdirSync(folder).filter((name) => name.endsWith('.gguf')),
    ['llama-BF16.gguf', 'llama-Q4_K_M.gguf'],
  );
});

test("a source's place gives its name and repository", () => {
  const places = {
    'hf://Qwen/Qwen3-8B@main/sub': ['Qwen3-8B', 'Qwen/Qwen3-8B'],
    'hf://gpt2': ['gpt2', 'gpt2'],
    'hf://me/Llama-3.1-8B-GGUF:Q8_0': ['Llama-3.1-8B', 'me/Llama-3.1-8B-GGUF'],
    'https://huggingface.co/me/a/resolve/main/B.f16-00001-of-00002.gguf?download=1': ['B', 'me/a'],
    '/cache/models--me--tuned/snapshots/0123abc': ['tuned', 'me/tuned'],
    '/models/My Model/model.safetensors': ['My-Model', undefined],
    '/models/phi/ggml-model-f16.gguf': ['phi', undefined],
  };
  for (const [place, expected] of Object.entries(places))
    assert.deepEqual([modelNameOf(place), repositoryOf(place)], expected);
});

test('a message breaks at spaces, and never within a path or a command', () => {
  const message = 'Cannot read my models/a long name/config.json here. Run `weightsmith list types` now.';
  assert.deepEqual(wrapped(message, 20, ['my models/a long name']).split('\n'), [
    'Cannot read',
    'my models/a long name/config.json',
    'here. Run',
    '`weightsmith list types`',
    'now.',
  ]);
});

test('diff applies a map to A', async () => {
  const renamed = await edited(llama, (tensors) => {
    tensors['head.weight'] = tensors['lm_head.weight'];
    delete tensors['lm_head.weight'];
  });
  const map = scratchFile('map.yaml', "version: 1\nsteps:\n  - rename: 'head\\.weight'\n    to: lm_head.weight\n");
  assert.equal((await diff(renamed, llama, { threads: 1 })).differs, true);
  assert.equal((await diff(renamed, llama, { threads: 1, map })).differs, false);
});

test('require loads the library, and it works', {
  skip: !process.features.require_module && 'this Node cannot require an ES module',
}, async () => {
  const program = `require(process.argv[1]).convert(process.argv[2], process.argv[3], { threads: 1 }).then(({ receipt }) => console.log(receipt.command))`;
  const entry = fileURLToPath(new URL('../../dist/index.js', import.meta.url));
  const { stdout } = await run(process.execPath, ['-e', program, entry, toyLlama(), scratchPath('out.gguf')]);
  assert.equal(stdout, 'convert\n');
});

test('editors complete the name of every type', async () => {
  const { default: ts } = await import('typescript');
  const file = fileURLToPath(new URL('../../src/commands/shared/type-names.ts', import.meta.url));
  const program = ts.createProgram([file], { noLib: true, types: [] });
  const alias = program.getSourceFile(file).statements.find(({ name }) => name.text === 'TypeName');
  const completed = program
    .getTypeChecker()
    .getTypeAtLocation(alias)
    .types.flatMap(({ value }) => value ?? []);
  const listed = (await list('types')).types.map(({ name }) => name);
  assert.deepEqual(completed.filter((name) => !/-g\d+$/.test(name)).sort(), listed.sort());
});
