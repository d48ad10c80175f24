// The random models that transformers makes for the conformance tests.

const TOKENS = { vocab_size: 300, bos_token_id: 299, eos_token_id: 299, pad_token_id: null };

const SMALL = {
  ...TOKENS,
  hidden_size: 256,
  intermediate_size: 512,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 1024,
};

export const llama = (settings) => ({ model_type: 'llama', ...SMALL, ...settings });
export const gpt2 = (settings) => ({
  model_type: 'gpt2',
  ...TOKENS,
  n_embd: 256,
  n_head: 4,
  n_layer: 2,
  n_positions: 256,
  n_ctx: 256,
  ...settings,
});

export const TEXT = 'A quick brown fox, 12 lazy dogs and a naïve café owner walk into the archive.';

export const qwen2 = (settings) => ({ model_type: 'qwen2', ...SMALL, ...settings });
export const qwen3 = (settings) => ({ model_type: 'qwen3', ...SMALL, head_dim: 128, ...settings });
export const mixtral = (settings) => ({
  model_type: 'mixtral',
  ...SMALL,
  intermediate_size: 256,
  num_local_experts: 8,
  num_experts_per_tok: 2,
  ...settings,
});

const QWEN_EXPERTS = { num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 256 };

export const qwen3Moe = (settings) =>
  qwen3({ model_type: 'qwen3_moe', ...QWEN_EXPERTS, norm_topk_prob: true, ...settings });

/** Four value heads to each of two key heads, so that the reordering is not its own inverse. */
export const qwen35 = (settings) => ({
  model_type: 'qwen3_5_text',
  ...SMALL,
  num_hidden_layers: 4,
  head_dim: 64,
  linear_num_key_heads: 2,
  linear_num_value_heads: 8,
  linear_key_head_dim: 32,
  linear_value_head_dim: 32,
  rope_parameters: { rope_type: 'default', rope_theta: 50_000, partial_rotary_factor: 0.25, mrope_section: [3, 3, 2] },
  ...settings,
});
export const qwen35Moe = (settings) =>
  qwen35({
    model_type: 'qwen3_5_moe_text',
    ...QWEN_EXPERTS,
    intermediate_size: undefined,
    shared_expert_intermediate_size: 512,
    ...settings,
  });

/** Six layers reach the first that sees the whole text. The window is far shorter than TEXT. */
export const gemma3 = (settings) => ({
  model_type: 'gemma3_text',
  ...SMALL,
  num_hidden_layers: 6,
  intermediate_size: 256,
  head_dim: 128,
  query_pre_attn_scalar: 128,
  sliding_window: 16,
  rope_parameters: {
    full_attention: { rope_type: 'linear', factor: 8, rope_theta: 200_000 },
    sliding_attention: { rope_type: 'default', rope_theta: 500 },
  },
  ...settings,
});

export const phi3 = (settings) => ({ model_type: 'phi3', ...SMALL, ...settings });

/** Transformers 5 takes RoPE's base from `rope_parameters`, and every other tool from `attn_config`. */
export const dbrx = () => ({
  model_type: 'dbrx',
  ...TOKENS,
  d_model: 256,
  n_heads: 4,
  n_layers: 2,
  max_seq_len: 1024,
  attn_config: { kv_n_heads: 2, clip_qkv: 1.5, rope_theta: 500 },
  ffn_config: { ffn_hidden_size: 512, moe_num_experts: 4, moe_top_k: 2 },
  rope_parameters: { rope_type: 'default', rope_theta: 500 },
});

/** For heads with `pairs` rotated pairs. */
export const longRope = (pairs, settings) => ({
  rope_type: 'longrope',
  rope_theta: 10_000,
  short_factor: Array.from({ length: pairs }, (_, pair) => 1 + pair / 10),
  long_factor: Array.from({ length: pairs }, (_, pair) => 1.5 + pair),
  ...settings,
});

const QWEN_VISION = { depth: 1, hidden_size: 32, intermediate_size: 32, num_heads: 2, out_hidden_size: 256 };
const GEMMA_VISION = { num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32, num_attention_heads: 2 };

/** The multimodal model around a Gemma 3 or Qwen3.5 text model. */
export const withVision = (text) => ({
  model_type: text.model_type.replace(/_text$/, ''),
  text_config: text,
  vision_config: text.model_type === 'gemma3_text' ? GEMMA_VISION : QWEN_VISION,
});

export const THETA = { rope_theta: 500 };
/** Not the default, so that a lost base shows. */
export const ROPE = { rope_parameters: { rope_type: 'default', ...THETA } };

/**
 * logits, architectures, mlx and round-trip.test.js all run these. A model that needs a tolerance or another spelling
 * is listed in each of those files instead.
 */
export const PLAIN_MODELS = [
  { name: 'Mixtral', config: mixtral(ROPE) },
  { name: 'Qwen3', config: qwen3(ROPE) },
];

/** The largest relative error of logits. */
export const EXACT = 1e-4;
/** llama.cpp takes GELU from a table of F16 values. */
export const GELU = 5e-3;

export const YARN = { rope_type: 'yarn', rope_theta: 10_000, factor: 4, original_max_position_embeddings: 256 };

/** Published models, by their place on the Hub. */
export const SMOL = 'HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac';
export const GPT2 = 'openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e';
export const GRANITE = 'ibm-granite/granite-4.0-350m@bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2';
export const MINILM = 'sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41';
export const XLM_ROBERTA = 'FacebookAI/xlm-roberta-base@e73636d4f797dec63c3081bb6ed5c7b0bb3f2089';
export const MODERNBERT = 'answerdotai/ModernBERT-base@8949b909ec900327062f0ebf497f51aef5e6f0c8';
export const MS_MARCO = 'cross-encoder/ms-marco-MiniLM-L6-v2@233902d25c440f23af6f7d6e94d2946bac0bee0a';
export const SMOL_VLM = 'HuggingFaceTB/SmolVLM-256M-Instruct@d039ab0d4b9311b617e8ffec1d06c8464364aeb3';
