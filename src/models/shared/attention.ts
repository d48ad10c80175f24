// The kinds of attention that families share.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { type Rule, weight } from './rules.js';

export function evenHeadSize(config: Config): number {
  return Math.floor(config.size('hidden_size') / config.size('num_attention_heads'));
}

export function headSize(config: Config): number {
  return config.size('head_dim', evenHeadSize(config));
}

interface AttentionLayout {
  /** For the rows of Q and K. */
  readonly rotarySteps?: readonly Step[];
  /** Q's matrix also holds a gate for each head. */
  readonly gated?: boolean;
}

export function attentionInputs(config: Config, { rotarySteps, gated }: AttentionLayout = {}): Rule[] {
  const hidden = config.size('hidden_size');
  const queries = config.size('num_attention_heads') * headSize(config);
  const keys = config.size('num_key_value_heads') * headSize(config);
  return [
    weight('attention-q', 'self_attn.q_proj', 'attn_q', [gated ? 2 * queries : queries, hidden], rotarySteps),
    weight('attention-k', 'self_attn.k_proj', 'attn_k', [keys, hidden], rotarySteps),
    weight('attention-v', 'self_attn.v_proj', 'attn_v', [keys, hidden]),
  ];
}

export function attentionOutput(config: Config): Rule {
  const queries = config.size('num_attention_heads') * headSize(config);
  return weight('attention-output', 'self_attn.o_proj', 'attn_output', [config.size('hidden_size'), queries]);
}

export function plainAttention(config: Config, layout?: AttentionLayout): Rule[] {
  return [...attentionInputs(config, layout), attentionOutput(config)];
}

export function interleavedAttention(config: Config): Rule[] {
  if (headSize(config) % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize(config) / 2 }];
  return plainAttention(config, { rotarySteps });
}

/** Attention with a norm over each head of Q and K. */
export function normedAttention(config: Config, normSteps?: readonly Step[], layout?: AttentionLayout): Rule[] {
  return [...plainAttention(config, layout), ...headNorms(config, normSteps)];
}

/** Q and K's norms over each head. `names` are those of their modules in transformers. */
export function headNorms(config: Config, steps?: readonly Step[], [q, k] = ['q_norm', 'k_norm']): Rule[] {
  return [
    weight('norm', `self_attn.${q}`, 'attn_q_norm', [headSize(config)], steps),
    weight('norm', `self_attn.${k}`, 'attn_k_norm', [headSize(config)], steps),
  ];
}

/** Q and K's norms where each spans all heads. */
export function allHeadNorms(config: Config): Rule[] {
  return [
    weight('norm', 'self_attn.q_norm', 'attn_q_norm', [config.size('num_attention_heads') * headSize(config)]),
    weight('norm', 'self_attn.k_norm', 'attn_k_norm', [config.size('num_key_value_heads') * headSize(config)]),
  ];
}
