// A reader that follows flash-moe's engine must find mlx-lm's conversion of the same model in our packs.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { weightsmith } from '../test/support/command.js';
import { scratchPath } from '../test/support/scratch.js';
import { bf16Models, mlxConvert, readJson } from './mlx-reference.js';
import { qwen35Moe, withVision } from './models.js';
import { script } from './reference.js';
import { mlxPython } from './tools.js';

// An odd vocabulary and five experts give sizes that are no multiple of the alignment.
const SETTINGS = { vocab_size: 301, num_experts: 5, moe_intermediate_size: 192, mtp_num_hidden_layers: 1 };
const ENGINE_CONFIG = {
  hidden_size: 256,
  num_hidden_layers: 4,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  head_dim: 64,
  vocab_size: 301,
  rms_norm_eps: 1e-6,
  num_experts: 5,
  num_experts_per_tok: 2,
  moe_intermediate_size: 192,
  shared_expert_intermediate_size: 512,
  full_attention_interval: 4,
  linear_num_value_heads: 8,
  linear_num_key_heads: 2,
  linear_key_head_dim: 32,
  linear_value_head_dim: 32,
  linear_conv_kernel_dim: 4,
  partial_rotary_factor: 0.25,
  rope_theta: 50_000,
  layer_types: ['linear_attention', 'linear_attention', 'linear_attention', 'full_attention'],
};
const EXPERT_VALUES = 4 * 5 * 3 * 192 * 256;
const ALIGNMENT = 64;

const config = withVision(qwen35Moe(SETTINGS));
const [source] = bf16Models([{ config, save: { save_original_format: false } }]);

// Added tokens are plain text, so this one would be damaged if it were read in the byte alphabet.
const tokenizer = readJson(source, 'tokenizer.json');
tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], id: 300, content: '<café>' });
fs.writeFileSync(path.join(source, 'tokenizer.json'), JSON.stringify(tokenizer));

// With no module named, the routers get 4 bits like the rest.
const references = mlxConvert([{ source }, { source, modules: {} }, { source, quantize: false }]).map(({ folder }) => ({
  folder,
  file: scratchPath('engine.safetensors'),
}));
mlxPython(script('engine_tensors.py'), JSON.stringify(references));
const [usual, allFourBits, floats] = references;

const SOURCES = [
  { name: "mlx-lm's model", words: [usual.folder], reference: usual.file, values: usual.file },
  { name: 'the BF16 model', words: [source, '--type', 'mlx-4bit'], reference: allFourBits.file, values: floats.file },
];
const jobs = SOURCES.flatMap((each) => [4, 2].map((bits) => ({ ...each, bits, pack: scratchPath('pack') })));
for (const { words, bits, pack } of jobs) {
  const { status, stderr } = await weightsmith(['pack', ...words, pack, '--expert-bits', String(bits)]);
  assert.equal(status, 0, stderr);
}
const readings = JSON.parse(mlxPython(script('read_pack.py'), JSON.stringify(jobs)));

const isExpert = (name) => name.includes('.switch_mlp.');
const only = (tensors, isWanted) => Object.fromEntries(Object.entries(tensors).filter(([name]) => isWanted(name)));

test("mlx-lm's model has 8-bit routers for the pack to narrow", () => {
  assert.equal(readJson(usual.folder, 'config.json').quantization['language_model.model.layers.0.mlp.gate'].bits, 8);
});

for (const [index, { name, words, bits, pack }] of jobs.entries()) {
  const found = readings[index];
  const manifest = readJson(pack, 'model_weights.json');

  describe(`a pack of ${name} with ${bits}-bit experts`, () => {
    test('model_weights.bin holds every tensor but the experts', () => {
      assert.deepEqual(
        found.dense,
        only(found.reference, (each) => !isExpert(each)),
      );
    });

    test('tensors are sorted, and padded with zeros to the next 64 bytes', () => {
      const names = Object.keys(manifest.tensors);
      assert.deepEqual(names, names.toSorted());
      let end = 0;
      for (const { offset, size } of Object.values(manifest.tensors)) {
        assert.equal(offset, Math.ceil(end / ALIGNMENT) * ALIGNMENT);
        end = offset + size;
      }
      assert.deepEqual(new Set(found.gaps.flat()), new Set([0]));
      assert.equal(found.tail, 0);
    });

    test("model_weights.json has flash-moe's keys and the model's settings", () => {
      assert.deepEqual(Object.keys(manifest), ['model', 'num_tensors', 'tensors', 'config']);
      assert.equal(manifest.num_tensors, Object.keys(found.dense).length);
      assert.deepEqual(Object.entries(manifest.config), Object.entries(ENGINE_CONFIG));
    });

    test("layout.json states the engine's offsets", () => {
      assert.deepEqual(
        readJson(pack, bits === 4 ? 'packed_experts' : 'packed_experts_2bit', 'layout.json'),
        found.layout,
      );
    });

    if (bits === 4) {
      test("the layer files hold mlx-lm's experts", () => {
        assert.deepEqual(found.experts, only(found.reference, isExpert));
      });
    } else {
      test('each 2-bit code is the nearest, on a grid that spans its group', () => {
        assert.equal(found.fit.values, EXPERT_VALUES);
        assert.equal(found.fit.notNearest, 0);
        // The scale and the bias each lose at most 2^-8 of the range when they are rounded to BF16.
        assert.ok(found.fit.endError <= 2 ** -7, `the ends are off by ${found.fit.endError} of the range`);
      });
    }

    test('expert_index.json leads to the packed experts', () => {
      assert.deepEqual(found.indexed, found.experts);
    });

    const { model, added_tokens: addedTokens } = readJson(words[0], 'tokenizer.json');
    const vocab = Object.entries(model.vocab)
      .map(([token, id]) => [id, token])
      .sort(([a], [b]) => a - b);
    const added = addedTokens.map(({ id, content }) => [id, content]);

    test('tokenizer.bin holds tokenizer.json', () => {
      assert.deepEqual(found.tokenizer, { magic: 'BPET', version: 1, vocab, merges: model.merges, added, rest: 0 });
    });

    test('vocab.bin holds the raw bytes of each token', () => {
      const { highest, spelled, texts, rest } = found.vocabulary;
      assert.deepEqual({ highest, rest }, { highest: 300, rest: 0 });
      assert.deepEqual([...spelled.entries()].slice(0, vocab.length), vocab);
      assert.deepEqual([...texts.entries()].slice(vocab.length), added);
    });
  });
}
