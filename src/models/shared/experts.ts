// Routed experts: a router, and a gate, an up and a down matrix for each expert.

import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count } from './decoder.js';
import { boundedCount, type Form, type FusedExperts, type Rule, sideOf } from './rules.js';

type Projection = 'gate' | 'up' | 'down';

export interface ExpertNaming {
  /** What a layer calls the module with the router and the experts. The first is written. */
  readonly modules: readonly [string, ...string[]];
  /** What an expert that is stored alone calls its matrices. */
  readonly matrices: Readonly<Record<Projection, string>>;
  /** The config key of an expert's inner width. */
  readonly width: string;
}

/** As most families in transformers name them. */
const USUAL_EXPERTS: ExpertNaming = {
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

export const EXPERT_WIDTH: Setting = count(USUAL_EXPERTS.width, 'expert_feed_forward_length');

/** Where gate and up share a tensor, each expert's gate rows come first. */
const FUSED: Readonly<Record<Projection, FusedExperts & { readonly stem: string }>> = {
  gate: { stem: 'gate_up', place: 0, matrices: 2 },
  up: { stem: 'gate_up', place: 1, matrices: 2 },
  down: { stem: 'down', place: 0, matrices: 1 },
};

/** One projection of all experts, along a first axis. */
export function stackedForm(name: string): Form {
  return { names: [name], fused: { place: 0, matrices: 1 } };
}

function expertSides({ modules, matrices }: ExpertNaming, projection: Projection): Pick<Rule, 'hf' | 'gguf' | 'mlx'> {
  const { stem, ...fused } = FUSED[projection];
  const apart = (module: string): Form => ({ names: [`${module}.experts.*.${matrices[projection]}.weight`] });
  const switched = (module: string): Form => stackedForm(`${module}.switch_mlp.${projection}_proj.weight`);
  const read = modules.flatMap((module) => [
    apart(module),
    { names: [`${module}.experts.${stem}_proj`], fused },
    { names: [`${module}.experts.${stem}_proj.weight`], fused },
    switched(module),
  ]);
  return {
    // Experts come back apart, as transformers saves them. That also works where gate and up differ in type.
    hf: { written: apart(modules[0]), read },
    gguf: sideOf(stackedForm(`ffn_${projection}_exps.weight`), { names: [`ffn_${stem}_exps.weight`], fused }),
    mlx: { written: switched(modules[0]), read },
  };
}

export function routedExperts(config: Config, naming: ExpertNaming = USUAL_EXPERTS): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size(naming.width);
  const experts = boundedCount(config, 'num_experts');
  if (config.size('num_experts_per_tok') > experts) throw config.fault('num_experts_per_tok', `at most ${experts}`);

  const routerIn = (module: string): Form => ({ names: [`${module}.gate.weight`] });
  const router = { written: routerIn(naming.modules[0]), read: naming.modules.map(routerIn) };
  const gguf = sideOf({ names: ['ffn_gate_inp.weight'] });
  return [
    { role: 'router', shapes: [[experts, hidden]], hf: router, gguf, mlx: router },
    { role: 'expert', shapes: [[inner, hidden]], experts, ...expertSides(naming, 'gate') },
    { role: 'expert', shapes: [[inner, hidden]], experts, ...expertSides(naming, 'up') },
    { role: 'expert', shapes: [[hidden, inner]], experts, ...expertSides(naming, 'down') },
  ];
}
