// What a release is asked to do, so that its answers can be recorded and held against every later one.
// Add cases, but change none: the records in the folders beside this file were made from them.
import fs from 'node:fs';
import path from 'node:path';
import { llamaConfig, llamaShapes, randomTensors, writeModel } from '../../examples/sample/model.js';
import { writeJson } from '../../examples/sample/safetensors.js';
import { datBytes, importanceEntries } from '../support/imatrix.js';
import { peftAdapter, peftPair } from '../support/lora.js';
import { toyExperts } from '../support/mlx.js';
import { toyGpt2 } from '../support/models.js';
import { publishedFolder } from '../support/quantized-sources.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { FAMILIES } from '../vectors/architectures/families.js';

const TEXTS = {
  'recipe.txt': '# The attention keeps more bits.\nattn_(k|v)=q8_0\nblk\\.0\\.ffn_down=q5_1\n',
  'map.yaml': `version: 1
steps:
  - drop: 'lm_head\\.weight'
    reason: The port has no head.
  - rename: 'model\\.(.*)'
    to: "$1"
  - concatenate: ['(.*)\\.gate_proj\\.weight', '(.*)\\.up_proj\\.weight']
    to: "$1.gate_up.weight"
  - split: 'embed_tokens\\.weight'
    to: [first.weight, second.weight]
  - transpose: '.*\\.o_proj\\.weight'
  - cast: 'norm\\.weight'
    to: f32
  - prefix: "port."
`,
};

const CARD = '---\nlicense: mit\nlanguage: [en]\ntags: [toy]\nbase_model: someone/Toy-1M\n---\n# Toy\n';

function writeLlama(folder, settings) {
  const config = llamaConfig({ num_hidden_layers: 1, intermediate_size: 256, ...settings });
  return writeModel(folder, config, randomTensors(llamaShapes(config)));
}

/** Fills a folder with the sources and the other inputs of the cases. */
export async function writeInputs(folder) {
  const at = (name) => path.join(folder, name);
  const copy = (source, name) => fs.cpSync(source, at(name), { recursive: true });
  for (const [name, text] of Object.entries(TEXTS)) fs.writeFileSync(at(name), text);
  for (const family of Object.keys(FAMILIES)) copy(toyModel(family), family);
  copy(toyExperts(), 'experts');
  copy(toyGpt2({ config: { n_layer: 1, n_embd: 64 } }), 'gpt2');
  copy(await publishedFolder('awq'), 'awq');
  copy(peftAdapter(peftPair('model.layers.0.self_attn.q_proj', 256, 256)), 'adapter');
  writeLlama(at('llama'));
  copy(at('llama/model.safetensors'), 'bare.safetensors');

  // As older GPTQ models have them, though their config has no such biases.
  const biased = llamaConfig({ num_hidden_layers: 1, hidden_size: 64, intermediate_size: 64 });
  const zeros = { name: 'model.layers.0.self_attn.q_proj.bias', dtype: 'BF16', shape: [64], data: Buffer.alloc(128) };
  writeModel(at('biased'), biased, [...randomTensors(llamaShapes(biased)), zeros]);

  // All that a publisher puts beside the weights.
  const chat = writeLlama(at('Toy-1M-Instruct'), { tie_word_embeddings: true, eos_token_id: 299 });
  fs.writeFileSync(path.join(chat, 'README.md'), CARD);
  writeJson(chat, 'generation_config.json', { eos_token_id: [299, 298], do_sample: true, temperature: 0.6, top_k: 20 });

  // What a trainer leaves there.
  const tuned = writeLlama(at('tuned'));
  writeJson(tuned, 'adapter_config.json', { peft_type: 'LORA', r: 4 });
  writeJson(tuned, 'modules.json', [{ idx: 1, path: '1_Pooling', type: 'sentence_transformers.models.Pooling' }]);
  fs.mkdirSync(path.join(tuned, '1_Pooling'));
  writeJson(path.join(tuned, '1_Pooling'), 'config.json', { pooling_mode_mean_tokens: true });

  const matrices = ['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_gate', 'ffn_up', 'ffn_down'];
  const measured = matrices.map((name) => ({ name: `blk.0.${name}.weight`, shape: [256, 256] }));
  fs.writeFileSync(at('imatrix.dat'), datBytes(importanceEntries(measured)));

  // A journal knows its source by the time of its last change.
  for (const name of fs.readdirSync(at('llama'))) fs.utimesSync(path.join(at('llama'), name), 1e9, 1e9);
}

const job = (call, source, options = {}) => ({ call, source, options });

const EDITS = [
  { set: 'general.name', value: 'Edited' },
  { set: 'general.sampling.temp', value: '1' },
  { set: 'general.tags', value: '["a","b"]' },
  { set: 'general.languages', value: 'en' },
  { delete: 'general.size_label' },
];

/** By destination. A source is an input, or an earlier job's destination. `edits` are then made in place. */
export const JOBS = {
  'bf16.gguf': job('convert', 'llama'),
  'chat.gguf': job('convert', 'Toy-1M-Instruct', { type: 'q4_k_m' }),
  'tuned.gguf': job('convert', 'tuned', { type: 'q8_0', name: 'Tuned' }),
  'edited.gguf': { ...job('convert', 'Toy-1M-Instruct', { type: 'q4_0' }), edits: EDITS },
  'recipe.gguf': job('convert', 'llama', { type: 'q3_k_m', recipe: 'recipe.txt', imatrix: 'imatrix.dat' }),
  'split.gguf': job('convert', 'Toy-1M-Instruct', { type: 'q6_k', maxShardSize: 200_000 }),
  // To the byte what its types took in 70d2b29, so that a longer header changes them.
  'fitted.gguf': job('convert', 'Toy-1M-Instruct', { fit: 298_784 }),
  'merged.gguf': job('convert', 'llama', { type: 'f16', lora: 'adapter' }),
  'biased.gguf': job('convert', 'biased'),
  'iq4_xs.gguf': job('quantize', 'bf16.gguf', { type: 'IQ4_XS', tensorTypes: ['attn_q=iq3_s'] }),
  ...Object.fromEntries(
    ['gpt2', 'mixtral', 'qwen2', 'qwen3', 'qwen3Moe', 'gemma3', 'phi3', 'qwen35', 'qwen35Moe', 'dbrx'].map((family) => [
      `${family}.gguf`,
      job('convert', family, { type: 'q8_0' }),
    ]),
  ),
  restored: job('convert', 'chat.gguf', { type: 'bf16' }),
  resharded: job('convert', 'tuned', { type: 'f16', maxShardSize: 700_000 }),
  mlx: job('convert', 'Toy-1M-Instruct', { type: 'mlx-4bit' }),
  'mlx-experts': job('convert', 'experts', { type: 'mlx-4bit' }),
  'mlx-gemma': job('convert', 'gemma3', { to: 'mlx' }),
  'restored-mlx': job('convert', 'qwen2.gguf', { to: 'mlx' }),
  f16: job('convert', 'llama', { type: 'f16' }),
  nf4: job('convert', 'llama', { type: 'bnb-nf4' }),
  'decoded.safetensors': job('convert', 'awq', { type: 'f32' }),
  ported: job('convert', 'bare.safetensors', { map: 'map.yaml' }),
  halved: job('cast', 'mlx'),
  packed: job('pack', 'mlx-experts'),
};

const FILE_OPTIONS = ['recipe', 'imatrix', 'lora', 'map'];

/** Runs a job on the inputs in `folder`, with its destination in `output`. */
export async function runJob(library, destination, { folder, output, ...hooks }) {
  const { call, source, options, edits } = JOBS[destination];
  const files = FILE_OPTIONS.filter((key) => key in options).map((key) => [key, path.join(folder, options[key])]);
  const given = { ...options, ...Object.fromEntries(files), threads: 1, ...hooks };
  const target = path.join(output, destination);
  const result = await library[call](path.join(folder, source), target, given);
  return edits ? library.editMetadata(target, edits, { threads: 1 }) : result;
}

/** Each runs with --json, in this order, in the folder that holds the inputs and the jobs' outputs. */
export const COMMAND_LINES = [
  'inspect chat.gguf --stats',
  'inspect packed',
  'convert llama parted --part 1/1',
  'join parted',
  'convert llama typed.gguf --type q8_0',
  'convert llama typed.gguf',
  'quantize bf16.gguf typed.gguf Q4_K_M --force',
  'cast llama cast-again --dry-run',
  'pack mlx-experts packed-again --dry-run',
  'meta typed.gguf get general.architecture',
  'meta typed.gguf set general.name Other',
  'fit llama --size 500KB',
  'audit llama --map map.yaml --against ported/weightsmith.audit.json',
  'audit llama --against qwen2',
  'diff llama recipe.gguf',
  'diff llama merged.gguf',
  'verify chat.gguf --source llama',
];

/** The job that is also stopped halfway, for its journal. */
export const STOPPED = 'f16';
