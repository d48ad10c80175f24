// GGUFs with the tensor names for which llama-quantize has rules of their own. The types that v0.9.0 gives them are kept
// in architectures.json. It reads the settings and not the tensors' roles, so one layout serves every architecture.
import { randomTensors } from '../../../examples/sample/model.js';
import { f32Entry, ggufWith, string, stringEntry, u32, u32Entry, u64 } from '../../support/gguf.js';

const [UINT32, BOOL, ARRAY] = [4, 7, 9];
const [I32, BF16] = [26, 30];
const LAYERS = 8;

const words = (text) => text.trim().split(/\s+/);
const matrices = (text, shape = [2, 256]) => words(text).map((name) => [`${name}.weight`, shape]);
const inLayer = (layer, shapes) => shapes.map(([name, shape]) => [`blk.${layer}.${name}`, shape]);

const SHAPES = [
  ...matrices(`token_embd per_layer_token_embd depth_mem_q cont_head stream_embd decision.q a.conv1d.0 mm.a.conv1d.0
    a.gen.wav.quant.out a.rvq.codebook mm.a.code_embd v.conv2d_spatial a.conv_dw`),
  ...inLayer(0, [
    ...matrices(`attn_q_a attn_q_b attn_kv_a_mqa attn_kv_b attn_gate attn_ve_gate attn_pass_lora_a attn_output
      indexer.attn_q_b indexer.attn_k indexer.proj indexer.k_proj indexer.q_proj indexer_compressor_gate
      indexer_compressor_ape ssm_in ssm_out ssm_f_a ssm_f_b ssm_g_a ssm_g_b ssm_beta hc_attn_fn mudd_w1 engram_gate
      ffn_latent_down ffn_exp_embd ffn_down_shexp nextn.eh_proj`),
    ...matrices('attn_k_b attn_v_b ffn_gate_up_exps ffn_up_chexps', [2, 2, 256]),
    // Rows that fit only blocks of 32, and rows that fit none.
    ...matrices('ssm_x', [2, 96]),
    ...matrices('ssm_dt', [2, 48]),
  ]),
  ...Array.from({ length: LAYERS }, (_, layer) =>
    inLayer(layer, [...matrices(layer % 2 ? 'attn_v' : 'attn_qkv_gate'), ...matrices('ffn_down_exps', [2, 2, 256])]),
  ).flat(),
];

const ROUTING_TABLE = { name: 'blk.0.ffn_gate_tid2eid.weight', shape: [2, 256], type: I32, data: Buffer.alloc(2048) };

const arrayEntry = (key, type, values) =>
  Buffer.concat([string(key), u32(ARRAY), u32(type), u64(values.length), ...values]);

/** Enough for each architecture below to load. */
function settingsOf(architecture, keyHeads) {
  const key = (name) => `${architecture}.${name}`;
  const sizes = { block_count: LAYERS, embedding_length: 256, 'attention.head_count': 8, vocab_size: 2 };
  const fours = `context_length expert_count expert_used_count expert_feed_forward_length expert_shared_count
    expert_shared_feed_forward_length moe_latent_size attention.key_length_mla attention.value_length_mla
    attention.q_lora_rank attention.kv_lora_rank attention.pass_lora_rank attention.sliding_window kda.head_dim
    attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k attention.indexer.kpool
    ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count hyper_connection.count
    hyper_connection.sinkhorn_iterations metis.memory_length metis.route_length num_loops adapters.lora_rank`;
  const ones = 'metis.pass_count expert_gating_func adapters.count';
  const floats = `attention.layer_norm_rms_epsilon attention.layer_norm_epsilon attention.scale post_norm_epsilon
    rope.freq_base_swa final_logit_softcapping logit_scale expert_weights_scale hyper_connection.epsilon
    ssm.norm_epsilon metis.continuation_logit_limit`;
  const forEachLayer = (value) => Array.from({ length: LAYERS }, (_, layer) => value(layer));
  return [
    stringEntry('general.architecture', architecture),
    ...Object.entries(sizes).map(([name, size]) => u32Entry(key(name), size)),
    ...words(fours).map((name) => u32Entry(key(name), 4)),
    ...words(ones).map((name) => u32Entry(key(name), 1)),
    ...words(floats).map((name) => f32Entry(key(name), 1)),
    Buffer.concat([string(key('expert_weights_norm')), u32(BOOL), Buffer.of(1)]),
    arrayEntry(
      key('attention.sliding_window_pattern'),
      BOOL,
      forEachLayer(() => Buffer.of(1)),
    ),
    arrayEntry(
      key('attention.head_count_kv'),
      UINT32,
      forEachLayer((layer) => u32(keyHeads[layer % 2])),
    ),
    ...['activate', 'substitute'].map((name) => arrayEntry(key(`adapters.token_ids_${name}`), UINT32, [u32(1)])),
  ];
}

/** `keyHeads` are those of the even and the odd layers. */
export function ggufOfArchitecture(architecture, keyHeads = [1, 1]) {
  const tensors = [...randomTensors(SHAPES).map((tensor) => ({ ...tensor, type: BF16 })), ROUTING_TABLE];
  return ggufWith({ entries: settingsOf(architecture, keyHeads), tensors });
}

const WITH_RULES = ['glm5-next', 'muse-spark', 'limite', 'metis16', 'vllm-decision2', 'nanbeige', 'graniteswitch'];
const LINES = [
  'Q4_K_M',
  'MXFP4_MOE',
  'Q2_0',
  'IQ4_XS',
  '--pure --tensor-type attn_v=q6_k Q3_K_M',
  '--token-embedding-type q5_0 Q4_K_M',
  '--token-embedding-type q5_0 --tensor-type token_embd=q4_1 Q4_K_M',
];

/** Each has the arguments of `ggufOfArchitecture`, and the words of a command line without its files. */
export const ARCHITECTURE_CASES = [
  ...LINES.map((line) => ({ name: `llama ${line}`, model: ['llama'], line })),
  { name: 'a first layer without attention IQ4_XS', model: ['llama', [0, 1]], line: 'IQ4_XS' },
  { name: 'glm5-next --pure Q4_K_M', model: ['glm5-next'], line: '--pure Q4_K_M' },
  ...WITH_RULES.map((name) => ({ name: `${name} Q4_K_M`, model: [name], line: 'Q4_K_M' })),
].map(({ line, ...rest }) => ({ ...rest, flags: words(line).slice(0, -1), type: words(line).at(-1) }));

/** By type, the names of `[name, type]` pairs, which is short to keep and to compare. */
export function namesByType(pairs) {
  const names = {};
  for (const [name, type] of pairs) names[type] = `${names[type] ?? ''} ${name.replace(/\.weight$/, '')}`.trim();
  return names;
}

/** The source of the jobs in receipts-70d2b29.json, which that release wrote. */
export function smallGlm() {
  const shapes = inLayer(0, [...matrices('attn_q_a attn_qkv_gate'), ...matrices('attn_k_b', [2, 2, 256])]);
  const tensors = randomTensors(shapes).map((tensor) => ({ ...tensor, type: BF16 }));
  return ggufWith({ entries: [stringEntry('general.architecture', 'glm5-next')], tensors });
}
