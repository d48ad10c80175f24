// Routed experts: a router, and a gate, an up and a down matrix for each expert.

import type { Config } from '../../text/config.js';
import { boundedCount, type FusedExperts, type Setting, type TensorRule } from './architecture.js';
import { count } from './family.js';

type Projection = 'gate' | 'up' | 'down';

export interface ExpertNaming {
  /** What a layer calls the module with the router and the experts. The first is written. */
  readonly modules: readonly [string, ...string[]];
  /** What an expert that is stored alone calls its matrices. */
  readonly matrices: Readonly<Record<Projection, string>>;
  /** The config key of an expert's inner width. */
  readonly width: string;
}

export const QWEN_EXPERTS: ExpertNaming = {
  modules: ['mlp'],
  matrices: { gate: 'gate_proj', up: 'up_proj', down: 'down_proj' },
  width: 'moe_intermediate_size',
};

/** Transformers takes either key for the number of experts, and saves one or the other by version. */
export function expertSettings(defaultCount: number): Setting[] {
  return [
    count('num_experts', 'expert_count', { default: (config) => config.size('num_local_experts', defaultCount) }),
    count('num_experts_per_tok', 'expert_used_count'),
  ];
}

export const EXPERT_WIDTH: Setting = count(QWEN_EXPERTS.width, 'expert_feed_forward_length');

/** Where gate and up share a tensor, each expert's gate rows come first. */
const FUSED: Readonly<Record<Projection, FusedExperts>> = {
  gate: { name: 'gate_up', part: 0, parts: 2 },
  up: { name: 'gate_up', part: 1, parts: 2 },
  down: { name: 'down', part: 0, parts: 1 },
};

function fusedHfForms(module: string, projection: Projection): FusedExperts[] {
  const fused = FUSED[projection];
  return [
    { ...fused, name: `${module}.experts.${fused.name}_proj` },
    { ...fused, name: `${module}.experts.${fused.name}_proj.weight` },
    // As mlx-lm stacks them.
    { name: `${module}.switch_mlp.${projection}_proj.weight`, part: 0, parts: 1 },
  ];
}

export function routedExperts(config: Config, { modules, matrices, width }: ExpertNaming): TensorRule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size(width);
  const experts = boundedCount(config, 'num_experts');
  if (config.size('num_experts_per_tok') > experts) throw config.fault('num_experts_per_tok', `at most ${experts}`);

  function names(suffix: string): Pick<TensorRule, 'hf' | 'aliases'> {
    const [written, ...others] = modules;
    return { hf: `${written}.${suffix}`, aliases: others.map((module) => `${module}.${suffix}`) };
  }

  function stack(projection: Projection, shape: readonly number[]): TensorRule {
    const fused = FUSED[projection];
    return {
      ...names(`experts.*.${matrices[projection]}.weight`),
      gguf: `ffn_${projection}_exps.weight`,
      shape,
      experts: {
        count: experts,
        hf: modules.flatMap((module) => fusedHfForms(module, projection)),
        gguf: [{ ...fused, name: `ffn_${fused.name}_exps.weight` }],
      },
    };
  }

  return [
    { ...names('gate.weight'), gguf: 'ffn_gate_inp.weight', shape: [experts, hidden] },
    stack('gate', [inner, hidden]),
    stack('up', [inner, hidden]),
    stack('down', [hidden, inner]),
  ];
}
