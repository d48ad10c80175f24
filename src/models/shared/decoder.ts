// The tensors of a Llama-like decoder, in pieces that the tables put together.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { inLayers, layerNumbers, type TensorRule } from './architecture.js';

/** For norms that transformers applies as 1 + weight, and llama.cpp as the weight alone. */
export const PLUS_ONE: readonly Step[] = [{ kind: 'map', map: 'add-one' }];

export function evenHeadSize(config: Config): number {
  return Math.floor(config.size('hidden_size') / config.size('num_attention_heads'));
}

export function headSize(config: Config): number {
  return config.size('head_dim', evenHeadSize(config));
}

/** The rule for a module's `.weight`. */
export function weight(hf: string, gguf: string, shape: readonly number[], steps?: readonly Step[]): TensorRule {
  return { hf: `${hf}.weight`, gguf: `${gguf}.weight`, shape, steps };
}

/** The `.bias` that goes with a matrix, and follows its rows. */
export function biasOf({ hf, gguf, shape, steps }: TensorRule): TensorRule {
  const asBias = (name: string): string => name.replace(/weight$/, 'bias');
  return { hf: asBias(hf), gguf: asBias(gguf), shape: shape.slice(0, 1), steps };
}

export function optional(rule: TensorRule): TensorRule {
  return { ...rule, optional: true };
}

interface AttentionLayout {
  /** For the rows of Q and K. */
  readonly rotarySteps?: readonly Step[];
  /** Q's matrix also holds a gate for each head. */
  readonly gated?: boolean;
}

export function attentionInputs(config: Config, { rotarySteps, gated }: AttentionLayout = {}): TensorRule[] {
  const hidden = config.size('hidden_size');
  const queries = config.size('num_attention_heads') * headSize(config);
  const keys = config.size('num_key_value_heads') * headSize(config);
  return [
    weight('self_attn.q_proj', 'attn_q', [gated ? 2 * queries : queries, hidden], rotarySteps),
    weight('self_attn.k_proj', 'attn_k', [keys, hidden], rotarySteps),
    weight('self_attn.v_proj', 'attn_v', [keys, hidden]),
  ];
}

export function attentionOutput(config: Config): TensorRule {
  const queries = config.size('num_attention_heads') * headSize(config);
  return weight('self_attn.o_proj', 'attn_output', [config.size('hidden_size'), queries]);
}

export function llamaAttention(config: Config): TensorRule[] {
  if (headSize(config) % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize(config) / 2 }];
  return [...attentionInputs(config, { rotarySteps }), attentionOutput(config)];
}

/** Attention with a norm over each head of Q and K. */
export function normedAttention(config: Config, normSteps?: readonly Step[], layout?: AttentionLayout): TensorRule[] {
  return [
    ...attentionInputs(config, layout),
    attentionOutput(config),
    weight('self_attn.q_norm', 'attn_q_norm', [headSize(config)], normSteps),
    weight('self_attn.k_norm', 'attn_k_norm', [headSize(config)], normSteps),
  ];
}

export function feedForward(config: Config): TensorRule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  return [
    weight('mlp.gate_proj', 'ffn_gate', [inner, hidden]),
    weight('mlp.up_proj', 'ffn_up', [inner, hidden]),
    weight('mlp.down_proj', 'ffn_down', [hidden, inner]),
  ];
}

/** Norms over the hidden state, from their GGUF names by hf name. */
export function norms(config: Config, names: Readonly<Record<string, string>>, steps?: readonly Step[]): TensorRule[] {
  return Object.entries(names).map(([hf, gguf]) => weight(hf, gguf, [config.size('hidden_size')], steps));
}

/** The embedding, the last norm and the head. */
export function outerTensors(config: Config, normSteps?: readonly Step[]): TensorRule[] {
  const shape = [config.size('vocab_size'), config.size('hidden_size')];
  return [
    weight('model.embed_tokens', 'token_embd', shape),
    ...norms(config, { 'model.norm': 'output_norm' }, normSteps),
    optional(weight('lm_head', 'output', shape)),
  ];
}

export function inEveryLayer(config: Config, rules: readonly TensorRule[]): TensorRule[] {
  return inLayers('model.layers', layerNumbers(config, 'num_hidden_layers'), rules);
}

/** A whole model whose layers are alike, with a plain norm before attention and one before the feed-forward part. */
export function plainDecoder(config: Config, layer: readonly TensorRule[]): TensorRule[] {
  const layerNorms = norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' });
  return [...outerTensors(config), ...inEveryLayer(config, [...layer, ...layerNorms])];
}
