// Files of the lattice, ternary and one-bit types and of NVFP4, decoded through the command.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { refuses, weightsmith } from '../test/support/command.js';
import { fileWith } from '../test/support/gguf.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { fileHash, fingerprints, floatsOf, readTensors, toGguf, toyLlama } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { referenceQuantize, script } from './reference.js';
import { newLlama, python } from './tools.js';

/** Those that gguf-py reads. */
const TENSOR_TYPES = {
  'blk.0.attn_q.weight': 'IQ1_S',
  'blk.0.attn_k.weight': 'IQ1_M',
  'blk.0.attn_v.weight': 'IQ2_XXS',
  'blk.0.attn_output.weight': 'IQ2_XS',
  'blk.0.ffn_down.weight': 'IQ2_S',
  'blk.1.attn_q.weight': 'IQ3_XXS',
  'blk.1.attn_k.weight': 'IQ3_S',
  'blk.1.attn_v.weight': 'TQ1_0',
  'blk.1.attn_output.weight': 'TQ2_0',
  'blk.1.ffn_down.weight': 'NVFP4',
};

const floats = await toGguf(toyLlama());
const imatrix = ggufMatrix(importanceEntries(floats.files[0].tensors));
const rules = Object.entries(TENSOR_TYPES).map(([name, type]) => `${name}=${type}`);
const typeFlags = rules.flatMap((rule) => ['--tensor-type', rule]);
// llama-quantize takes seconds to prepare each lattice, so it is given those tensors to copy.
const latticeRules = fileWith(rules.filter((rule) => rule.includes('=IQ')).join('\n'), 'recipe.txt');
const partly = await toGguf(floats.file, { recipe: latticeRules, imatrix });
const mixed = referenceQuantize(partly.file, 'Q4_K_M', '--imatrix', imatrix, ...typeFlags);
const oneBit = referenceQuantize(floats.file, 'Q1_0');

async function succeeds(...words) {
  const { status, stdout, stderr } = await weightsmith(words);
  assert.equal(status, 0, stderr);
  return stdout;
}

async function toSafetensors(gguf) {
  const output = scratchPath('out.safetensors');
  await succeeds('convert', gguf, output, '--type', 'f32');
  return output;
}

test("convert gives gguf-py's values", async () => {
  const theirs = scratchPath('theirs.safetensors');
  python(script('dequantize.py'), mixed, theirs, 'float32');
  assert.deepEqual(await fingerprints(await toSafetensors(mixed)), await fingerprints(theirs));
});

for (const [title, file, types] of [
  ['the IQ and TQ types and NVFP4', mixed, TENSOR_TYPES],
  ['Q1_0, which gguf-py does not read', oneBit, { 'blk.0.attn_q.weight': 'Q1_0' }],
]) {
  describe(title, () => {
    const decoded = referenceQuantize(file, 'F32', '--allow-requantize');

    test('are what llama-quantize wrote', async () => {
      const tensors = await readTensors(file);
      for (const [name, type] of Object.entries(types)) assert.equal(tensors[name].dtype, type);
    });

    test("convert gives llama-quantize's values", async () => {
      assert.deepEqual(await fingerprints(await toSafetensors(file)), await fingerprints(await toSafetensors(decoded)));
    });

    test('inspect --stats measures those values', async () => {
      const { files, warnings } = JSON.parse(await succeeds('inspect', file, '--stats', '--json'));
      assert.deepEqual(warnings, []);
      const expected = await readTensors(decoded);
      for (const { name, stats } of files[0].tensors) {
        const values = floatsOf(expected[name]).sort();
        const zeros = values.filter((value) => value === 0).length;
        assert.deepEqual([stats.min, stats.max, stats.zeros], [values[0], values.at(-1), zeros], name);
      }
    });

    test("quantize needs --allow-requantize, and then writes llama-quantize's file", async () => {
      await refuses(toGguf(file, { type: 'q8_0' }), 'requantize');
      const ours = scratchPath('ours.gguf');
      await succeeds('quantize', '--allow-requantize', file, ours, 'Q5_K_M');
      assert.equal(fileHash(ours), fileHash(referenceQuantize(file, 'Q5_K_M', '--allow-requantize')));
    });
  });
}

test("F8_E4M3 from v0.9.0's llama-quantize is quantized to its file", async () => {
  const [narrow, theirs, ours] = ['narrow.gguf', 'theirs.gguf', 'ours.gguf'].map((name) => scratchPath(name));
  newLlama('llama-quantize', '--tensor-type', 'blk=f8_e4m3', floats.file, narrow, 'Q6_K', 2);
  assert.equal((await readTensors(narrow))['blk.0.attn_q.weight'].dtype, 'F8_E4M3');
  const flags = ['--leave-output-tensor', '--token-embedding-type', 'q6_k', narrow];
  newLlama('llama-quantize', ...flags, theirs, 'Q4_K_M', 2);
  await succeeds('quantize', ...flags, ours, 'Q4_K_M');
  assert.equal(fileHash(ours), fileHash(theirs));
});
