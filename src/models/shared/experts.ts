// The tensors of a layer with experts: a router, each routed expert's matrices, and the experts that every token takes.

import type { Role } from '../../tensor/roles.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { Setting } from './architecture.js';
import { count } from './decoder.js';
import { boundedCount, type Form, type FusedExperts, type Rule, sideOf, weight } from './rules.js';

type Projection = 'gate' | 'up' | 'down';

/** Names for one thing. All are read, and the first is written. */
type Spellings = readonly [string, ...string[]];

/** Experts with no gate have no name for one. */
type MatrixNames = Readonly<{ gate?: string; up: string; down: string }>;

interface FullNaming {
  /** The config keys of the number of experts, of those that a token takes, and of an expert's inner width. */
  readonly count: string;
  readonly used: string;
  readonly width: string;
  /** The config key of the width that routed experts take and give. */
  readonly outerWidth: string;

  /** What a layer calls the module with the router and the experts. The names below are within it. */
  readonly modules: Spellings;
  readonly router: Spellings;
  /** The vector that is added to the scores to choose experts, and not to weigh them. */
  readonly bias: Spellings;
  readonly shared: Spellings;
  /** What an expert that is stored alone calls its matrices. */
  readonly matrices: MatrixNames;

  /** mlx-lm's names, where they are not the first of those above. Its `experts` are by default `switch_mlp`. */
  readonly mlx: Partial<Readonly<Record<'module' | 'router' | 'bias' | 'shared' | 'experts', string>>>;
}

/** What differs from the usual names. */
export type ExpertNaming = Partial<FullNaming>;

const USUAL_MATRICES = { gate: 'gate_proj', up: 'up_proj', down: 'down_proj' };

/** As most families in transformers name them. */
const USUAL: FullNaming = {
  count: 'num_experts',
  used: 'num_experts_per_tok',
  width: 'moe_intermediate_size',
  outerWidth: 'hidden_size',
  modules: ['mlp'],
  router: ['gate'],
  bias: ['gate.e_score_correction_bias'],
  shared: ['shared_experts'],
  matrices: USUAL_MATRICES,
  mlx: {},
};

/** mlx-lm's names for the matrices of experts with no gate. */
const GATELESS_IN_MLX: MatrixNames = { up: 'fc1', down: 'fc2' };

const COUNT_KEYS = ['num_experts', 'num_local_experts'];

/** Transformers takes several keys for the number of experts, and saves one or another by version. */
export function expertSettings(defaultCount: number, naming: ExpertNaming = {}): Setting[] {
  const keys = { ...USUAL, ...naming };
  const otherwise = (config: Config): number =>
    config.size(COUNT_KEYS.find((key) => config.has(key)) ?? keys.count, defaultCount);
  return [count(keys.count, 'expert_count', { default: otherwise }), count(keys.used, 'expert_used_count')];
}

export const EXPERT_WIDTH: Setting = count(USUAL.width, 'expert_feed_forward_length');

function expertCount(config: Config, { count: key, used }: FullNaming): number {
  const experts = boundedCount(config, key);
  if (config.size(used) > experts) throw config.fault(used, `at most ${experts}`);
  return experts;
}

function projectionsOf({ matrices }: FullNaming): Projection[] {
  return matrices.gate ? ['gate', 'up', 'down'] : ['up', 'down'];
}

function matrixShape(projection: Projection, inner: number, outer: number): number[] {
  return projection === 'down' ? [outer, inner] : [inner, outer];
}

function inMlxModule({ modules, mlx }: FullNaming, name: string): string {
  return `${mlx.module ?? modules[0]}.${name}`;
}

/** The rule for a tensor of the router or the shared experts, under each of its names. */
function partRule(
  naming: FullNaming,
  part: 'router' | 'bias' | 'shared',
  tensor: { role: Role; ending: string; gguf: string; shape: readonly number[] },
): Rule {
  const { role, ending, gguf, shape } = tensor;
  const formOf = (name: string): Form => ({ names: [name + ending] });
  const read = naming.modules.flatMap((module) => naming[part].map((name) => formOf(`${module}.${name}`)));
  const inMlx = formOf(inMlxModule(naming, naming.mlx[part] ?? naming[part][0]));
  return {
    role,
    shapes: [shape],
    hf: { written: read[0] as Form, read: [...read, inMlx] },
    gguf: sideOf({ names: [gguf] }),
    mlx: sideOf(inMlx, ...read),
  };
}

export function router(config: Config, differences: ExpertNaming = {}): Rule {
  const naming = { ...USUAL, ...differences };
  const shape = [expertCount(config, naming), config.size('hidden_size')];
  return partRule(naming, 'router', { role: 'router', ending: '.weight', gguf: 'ffn_gate_inp.weight', shape });
}

export function selectionBias(config: Config, differences: ExpertNaming = {}): Rule {
  const naming = { ...USUAL, ...differences };
  const shape = [expertCount(config, naming)];
  return partRule(naming, 'bias', { role: 'router', ending: '', gguf: 'exp_probs_b.bias', shape });
}

/** The shared experts are stored as one feed-forward block, of the width of all together. None if that is zero. */
export function sharedExperts(config: Config, width: number, differences: ExpertNaming = {}): Rule[] {
  if (width === 0) return [];
  const naming = { ...USUAL, ...differences };
  return projectionsOf(naming).map((projection) =>
    partRule(naming, 'shared', {
      role: 'feed-forward',
      ending: `.${USUAL_MATRICES[projection]}.weight`,
      gguf: `ffn_${projection}_shexp.weight`,
      shape: matrixShape(projection, width, config.size('hidden_size')),
    }),
  );
}

export const SHARED_WIDTH: Setting = count('shared_expert_intermediate_size', 'expert_shared_feed_forward_length');

/** One shared expert, with a gate that weighs it against the routed ones. */
export function gatedSharedExpert(config: Config): Rule[] {
  const shape = [1, config.size('hidden_size')];
  const asVector: Step[] = [{ kind: 'drop-axis', axis: 0 }];
  return [
    weight('shared-expert-gate', 'mlp.shared_expert_gate', 'ffn_gate_inp_shexp', shape, asVector),
    ...sharedExperts(config, config.size(SHARED_WIDTH.config), { shared: ['shared_expert'] }),
  ];
}

// Routed experts that transformers loads apart.

/** One projection of all experts, along a first axis. */
export function stackedForm(name: string): Form {
  return { names: [name], fused: { place: 0, matrices: 1 } };
}

/** Where gate and up share a tensor, each expert's gate rows come first. */
function fusionOf({ matrices }: FullNaming, projection: Projection): FusedExperts & { readonly stem: string } {
  if (projection === 'down' || !matrices.gate) return { stem: projection, place: 0, matrices: 1 };
  return { stem: 'gate_up', place: projection === 'gate' ? 0 : 1, matrices: 2 };
}

function stackInMlx({ matrices, mlx }: FullNaming, projection: Projection): string {
  return `${mlx.experts ?? 'switch_mlp'}.${(matrices.gate ? USUAL_MATRICES : GATELESS_IN_MLX)[projection]}.weight`;
}

function expertSides(naming: FullNaming, projection: Projection): Pick<Rule, 'hf' | 'gguf' | 'mlx'> {
  const { modules, matrices } = naming;
  const { stem, ...fused } = fusionOf(naming, projection);
  const apart = (module: string): Form => ({ names: [`${module}.experts.*.${matrices[projection]}.weight`] });
  const stack = stackInMlx(naming, projection);
  const inMlx = stackedForm(inMlxModule(naming, stack));
  const inModules = modules.flatMap((module) => [
    apart(module),
    { names: [`${module}.experts.${stem}_proj`], fused },
    { names: [`${module}.experts.${stem}_proj.weight`], fused },
    stackedForm(`${module}.${stack}`),
  ]);
  const read = naming.mlx.module ? [...inModules, inMlx] : inModules;
  return {
    // Experts come back apart, as transformers saves them. That also works where gate and up differ in type.
    hf: { written: apart(modules[0]), read },
    gguf: sideOf(stackedForm(`ffn_${projection}_exps.weight`), { names: [`ffn_${stem}_exps.weight`], fused }),
    mlx: { written: inMlx, read },
  };
}

/** The router and the experts. */
export function routedExperts(config: Config, differences: ExpertNaming = {}): Rule[] {
  const naming = { ...USUAL, ...differences };
  const experts = expertCount(config, naming);
  const matrices = projectionsOf(naming).map((projection): Rule => {
    const shape = matrixShape(projection, config.size(naming.width), config.size(naming.outerWidth));
    return { role: 'expert', shapes: [shape], experts, ...expertSides(naming, projection) };
  });
  return [router(config, naming), ...matrices];
}
