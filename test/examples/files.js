// The files and repositories that the examples name. Each is made once, when it is first needed.
import fs from 'node:fs';
import path from 'node:path';
import { writeJson } from '../../examples/sample/safetensors.js';
import { ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { mlxAdapter, peftAdapter, peftPair, steps } from '../support/lora.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { floatTensor, readTensors, toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { withPictures } from '../support/pictures.js';
import { scratchFile, scratchPath } from '../support/scratch.js';
import { asTorchFolder, writeStateDictionary } from '../support/torch.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { modelOf, readVector } from '../vectors/families/index.js';

const HIDDEN = 256;
const CONFIG = { num_hidden_layers: 1, hidden_size: HIDDEN, intermediate_size: HIDDEN };
const ADAPTED = 'model.layers.0.self_attn.q_proj';
const ONE_THREAD = { threads: 1 };

function once(make) {
  let made;
  return () => {
    made ??= make();
    return made;
  };
}

const ggufOf = (source, options) => once(async () => (await toGguf(source(), { ...ONE_THREAD, ...options })).file);
const mlxOf = (source) => once(async () => (await toFolder(source(), { ...ONE_THREAD, type: 'mlx-4bit' })).folder);

const llama = once(() => {
  const folder = toyLlama({ config: CONFIG });
  const settings = { ...jsonIn(folder, 'tokenizer_config.json'), chat_template: '{{ messages[0].content }}' };
  writeJson(folder, 'tokenizer_config.json', settings);
  return folder;
});
const gpt2 = once(() => toyGpt2({ config: { n_layer: 1, n_inner: HIDDEN } }));
const experts = once(toyExperts);
const quantizedGguf = ggufOf(llama, { type: 'q4_k_m' });
const floatGguf = ggufOf(llama, { type: 'f16' });
const adapter = once(() => peftAdapter(peftPair(ADAPTED, HIDDEN, HIDDEN)));
const recipe = scratchFile('mine.txt', 'attn_v=q8_0\n');

async function importanceMatrix() {
  const tensors = Object.entries(await readTensors(await floatGguf()));
  return ggufMatrix(importanceEntries(tensors.map(([name, { shape }]) => ({ name, shape }))));
}

function mlxCheckpoint() {
  const factors = [steps(`${ADAPTED}.lora_a`, [HIDDEN, 4]), steps(`${ADAPTED}.lora_b`, [4, HIDDEN])];
  const folder = mlxAdapter(factors);
  fs.renameSync(path.join(folder, 'adapters.safetensors'), path.join(folder, '0000500_adapters.safetensors'));
  return folder;
}

/** Symmetric 4-bit weights in groups of 32. The codes are bytes of the floats, and every scale is 2⁻⁷. */
function asGptq(tensor) {
  const [, module] = /^(.*_proj)\.weight$/.exec(tensor.name) ?? [];
  if (!module) return [tensor];
  const [rows, columns] = tensor.shape;
  const groups = columns / 32;
  const part = (name, dtype, shape, data) => ({ name: `${module}.${name}`, dtype, shape, data });
  return [
    part('qweight', 'I32', [columns / 8, rows], tensor.data.subarray(0, (rows * columns) / 2)),
    part('qzeros', 'I32', [groups, rows / 8], Buffer.alloc((groups * rows) / 2, 0x77)),
    part('scales', 'F16', [groups, rows], Buffer.alloc(2 * groups * rows, Buffer.of(0x00, 0x20))),
  ];
}

function gptq() {
  const written = { quantization_config: { quant_method: 'gptq', bits: 4, group_size: 32, sym: true } };
  return toyLlama({ config: CONFIG, written, edit: (tensors) => tensors.flatMap(asGptq) });
}

/** The Llama as a port might have it: with no prefix, other names for attention, and gate and up in one matrix. */
async function unported() {
  const entries = Object.entries(await readTensors(llama())).map(([name, tensor]) => [
    name.replace(/^model\./, '').replace(/self_attn\.(\w)_proj/, 'attention.w$1'),
    tensor,
  ]);
  const {
    'layers.0.mlp.gate_proj.weight': gate,
    'layers.0.mlp.up_proj.weight': up,
    'lm_head.weight': _,
    ...rest
  } = Object.fromEntries(entries);
  const file = scratchPath('model.pth');
  writeStateDictionary(file, {
    ...rest,
    'layers.0.mlp.gate_up.weight': { ...gate, shape: [2 * HIDDEN, HIDDEN], data: Buffer.concat([gate.data, up.data]) },
    'layers.0.rotary_emb.inv_freq': floatTensor('inv_freq', [2], [1, 0.5]),
  });
  return file;
}

const tiedLlama = once(() => toyLlama({ config: { ...CONFIG, tie_word_embeddings: true } }));

/** By the word that an example uses. Each gives a file or folder to copy. */
export const FILES = {
  'my-model': llama,
  'my-download': llama,
  'my-port': llama,
  base: llama,
  tuned: once(async () => (await toFolder(llama(), { ...ONE_THREAD, type: 'f16' })).folder),
  'my-model-mlx': mlxOf(llama),
  'old-model': once(() => asTorchFolder(llama())),
  'model-gptq': once(gptq),
  'my-qwen35-moe': experts,
  'my-vision-model': once(() => withPictures(modelOf(readVector('projectors/idefics3')))),
  dbrx: once(() => toyModel('dbrx')),
  mixtral: once(() => toyModel('mixtral')),
  'model.gguf': quantizedGguf,
  'their-model.gguf': quantizedGguf,
  'mixed.gguf': ggufOf(llama, { type: 'q4_0', recipe }),
  'model-f16.gguf': floatGguf,
  'gpt2-q4_k_m.gguf': ggufOf(gpt2, { type: 'q4_k_m' }),
  'gpt2-mlx': mlxOf(gpt2),
  'model.pth': once(unported),
  'checkpoint.pt': once(unported),
  'my-adapter': adapter,
  'adapters/0000500_adapters.safetensors': once(mlxCheckpoint),
  'imatrix.gguf': once(importanceMatrix),
  'recipes/mine.txt': () => recipe,
  'sample.txt': () => scratchFile('sample.txt', 'Some words.\n'.repeat(400)),
  'template.jinja': () => scratchFile('template.jinja', '{{ messages[-1].content }}\n'),
  'hf://HuggingFaceTB/SmolLM2-135M-Instruct': llama,
  'hf://openai-community/gpt2': gpt2,
  'hf://sentence-transformers/all-MiniLM-L6-v2': once(() => modelOf(readVector('bert'))),
  'my-reranker': once(() => modelOf(readVector('xlm_roberta_reranker'))),
  'hf://mlx-community/Qwen3.5-397B-A17B-4bit': mlxOf(experts),
  'hf://owner/base': llama,
  'hf://owner/adapter': adapter,
  'hf://owner/reference-model': tiedLlama,
};
