// Command lines whose outputs from llama-quantize are kept, by SHA-256, in expected.json.
// `node conformance/make-vectors.js` makes that file again.
import fs from 'node:fs';
import path from 'node:path';
import { randomTensors } from '../../../examples/sample/model.js';
import { f32Entry, ggufWith, stringEntry, u32Entry } from '../../support/gguf.js';
import { datMatrix, ggufMatrix, importanceEntries } from '../../support/imatrix.js';

const F32 = 0;
const BF16 = 30;
const EXPERTS = 3;

const LAYER = {
  'attn_norm.weight': [256],
  'attn_q.weight': [8, 256],
  'attn_k.weight': [4, 256],
  'attn_v.weight': [4, 256],
  'attn_output.weight': [8, 512],
  'ffn_gate_inp.weight': [EXPERTS, 256],
  'ffn_gate_inp_shexp.weight': [1, 256],
  'ffn_gate_exps.weight': [EXPERTS, 5, 256],
  'ffn_up_exps.weight': [EXPERTS, 5, 256],
  'ffn_down_exps.weight': [EXPERTS, 5, 256],
};
const SHAPES = [
  ...[1, 0].flatMap((layer) => Object.entries(LAYER).map(([name, shape]) => [`blk.${layer}.${name}`, shape])),
  ['token_embd.weight', [6, 256]],
  ['output.weight', [6, 256]],
];

/** A mixture of experts with just enough for llama-quantize, made without weightsmith. */
export function moeGguf({ f32Norms = false } = {}) {
  const sizes = {
    block_count: 2,
    context_length: 64,
    embedding_length: 256,
    expert_count: EXPERTS,
    expert_used_count: 2,
    'attention.head_count': 4,
    'attention.head_count_kv': 1,
    vocab_size: 6,
  };
  const entries = [
    stringEntry('general.architecture', 'llama'),
    ...Object.entries(sizes).map(([key, size]) => u32Entry(`llama.${key}`, size)),
    f32Entry('llama.attention.layer_norm_rms_epsilon', 1e-5),
  ];
  const wide = randomTensors(SHAPES, 'F32');
  const tensors = randomTensors(SHAPES).map((tensor, index) =>
    f32Norms && tensor.shape.length === 1 ? { ...wide[index], type: F32 } : { ...tensor, type: BF16 },
  );
  return ggufWith({ entries, tensors });
}

const WEIGHTED = ['Q4_0', 'Q5_1', 'Q2_K_S', 'Q3_K_M', 'Q4_K_M', 'Q6_K', 'IQ4_NL', 'IQ4_XS'];
const LATTICE_PRESETS = [
  'IQ1_S',
  'IQ1_M',
  'IQ2_XXS',
  'IQ2_XS',
  'IQ2_S',
  'IQ2_M',
  'IQ3_XXS',
  'IQ3_XS',
  'IQ3_S',
  'IQ3_M',
];
export const LOW_BIT_PRESETS = [...LATTICE_PRESETS, 'TQ1_0', 'TQ2_0', 'Q1_0', 'Q2_0'];
const LINES = [
  'COPY',
  'IQ4_NL',
  '30',
  'MXFP4_MOE',
  '--token-embedding-type iq1_m --output-tensor-type iq2_s --tensor-type attn_q=iq3_s Q4_K_M',
  ...WEIGHTED.map((type) => `--imatrix imatrix.gguf ${type}`),
  '--imatrix imatrix.dat Q5_K',
  '--imatrix imatrix.gguf --include-weights attn --include-weights blk.1 Q4_K_S',
  '--imatrix imatrix.gguf --exclude-weights ffn_down Q4_K_S',
  '--imatrix imatrix.gguf --prune-layers 1 Q4_K_M',
  '--pure Q3_K_L',
  '--leave-output-tensor --token-embedding-type q5_0 Q4_K_M',
  '--output-tensor-type F16 --tensor-type output=q4_1 Q4_K_M',
  '--tensor-type blk\\.0\\.ATTN_V=f16 --tensor-type-file rules.txt --tensor-type ffn=q5_0 Q5_K_M',
  '--override-kv llama.expert_count=int:8 --override-kv a=str:b=c --override-kv b=float:0.25 --override-kv c=bool:true Q4_K_M',
];

/** These have no flag but the matrix, so they can be run without starting the command. */
export const LOW_BIT_LINES = [
  'IQ3_M',
  'TQ1_0',
  '37',
  'Q1_0',
  ...LATTICE_PRESETS.map((type) => `--imatrix imatrix.gguf ${type}`),
];

/** What b9222 refuses or does otherwise. These come from v0.9.0. */
export const NEW_LINES = [
  'Q2_0',
  '--imatrix imatrix.gguf --max-buffer-size 1 41',
  '--pure --tensor-type attn_v=q8_0 Q4_K_M',
  '--imatrix imatrix.gguf --prune-layers 0 Q4_K_M',
];

/** Each runs in `cwd` on in.gguf, since llama-quantize writes the matrix's path into its output. */
export function commandLines(lines = LINES) {
  const cwd = path.dirname(moeGguf());
  const entries = importanceEntries(SHAPES.map(([name, shape]) => ({ name, shape })));
  // One expert was never used.
  entries.find(({ name }) => name === 'blk.1.ffn_up_exps.weight').counts[2] = 0;
  for (const matrix of [datMatrix(entries), ggufMatrix(entries)])
    fs.renameSync(matrix, path.join(cwd, path.basename(matrix)));
  fs.writeFileSync(path.join(cwd, 'rules.txt'), 'attn_v=q8_0 ffn_up=q5_k\nffn_gate_inp=q8_0\n');
  return lines.map((name) => ({ name, cwd, flags: name.split(' ').slice(0, -1), type: name.split(' ').at(-1) }));
}
