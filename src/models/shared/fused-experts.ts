// Routed experts that transformers keeps in two tensors to a layer: gate and up together, and down.

import type { Config } from '../../text/config.js';
import { stackedForm } from './experts.js';
import { boundedCount, type Form, type FusedExperts, type Rule, sideOf } from './rules.js';

export interface FusedNaming {
  /** The config keys of the number of experts, and of an expert's inner width. */
  readonly count: string;
  readonly width: string;
  /** The two tensors' names within a layer. All pairs are read, and the first is written. */
  readonly tensors: readonly (readonly [gateUp: string, down: string])[];
  /** Whether each expert is stored as [inputs, outputs]. With `either` the shape tells, and it is written the other way. */
  readonly transposed?: 'always' | 'either';
  /** Set where the rows of gate and up alternate. Otherwise the gate's come first. */
  readonly alternates?: boolean;
  /** Set where transformers also loads the two tensors as MXFP4's blocks and scales. */
  readonly hasBlocks?: boolean;
  /** The module under which quantizers store the experts apart. */
  readonly apart?: string;
  /** mlx-lm's module with the three stacks. */
  readonly mlx: string;
  /** Set where llama.cpp's converter keeps gate and up together. Both ways are read. */
  readonly isFusedInGguf?: boolean;
}

const PROJECTIONS = ['gate', 'up', 'down'] as const;
type Projection = (typeof PROJECTIONS)[number];

const PLACES: Readonly<Record<Projection, FusedExperts>> = {
  gate: { place: 0, matrices: 2 },
  up: { place: 1, matrices: 2 },
  down: { place: 0, matrices: 1 },
};

/** In the order in which they are tried. A square tensor fits both, and transformers 5 then takes it as it is. */
const TRANSPOSITIONS = { never: [false], always: [true], either: [false, true] };

function sides(
  naming: FusedNaming,
  projection: Projection,
  part: 'weight' | 'bias',
): Pick<Rule, 'hf' | 'gguf' | 'mlx'> {
  const { tensors, alternates, hasBlocks, transposed = 'never', apart = 'mlp.experts' } = naming;
  const isDown = projection === 'down';
  const fused = tensors.flatMap(([gateUp, down]) =>
    TRANSPOSITIONS[transposed].map(
      (isTransposed): Form => ({
        names: [isDown ? down : gateUp],
        fused: { ...PLACES[projection], isTransposed, alternates, hasBlocks },
      }),
    ),
  );
  const inMlx = stackedForm(`${naming.mlx}.${projection}_proj.${part}`);
  const read = [...fused, { names: [`${apart}.*.${projection}_proj.${part}`] }, inMlx];
  const alone = stackedForm(`ffn_${projection}_exps.${part}`);
  const together = isDown ? alone : { names: [`ffn_gate_up_exps.${part}`], fused: PLACES[projection] };
  return {
    hf: { written: fused[0] as Form, read },
    gguf: naming.isFusedInGguf ? sideOf(together, alone) : sideOf(alone, together),
    mlx: { written: inMlx, read },
  };
}

function rulesOf(config: Config, naming: FusedNaming, part: 'weight' | 'bias'): Rule[] {
  const experts = boundedCount(config, naming.count);
  const [hidden, inner] = [config.size('hidden_size'), config.size(naming.width)];
  return PROJECTIONS.map((projection) => {
    const matrix = projection === 'down' ? [hidden, inner] : [inner, hidden];
    const shape = part === 'bias' ? matrix.slice(0, 1) : matrix;
    return { role: 'expert', shapes: [shape], experts, ...sides(naming, projection, part) };
  });
}

/** Without the router. */
export function fusedExperts(config: Config, naming: FusedNaming): Rule[] {
  return rulesOf(config, naming, 'weight');
}

/** `tensors` hold the biases that go with the matrices of `naming`. */
export function fusedBiases(config: Config, naming: FusedNaming, tensors: FusedNaming['tensors']): Rule[] {
  return rulesOf(config, { ...naming, tensors, transposed: undefined, hasBlocks: false }, 'bias');
}
