// Finds where the base stores what an adapter names.
import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import type { Match } from '../../checkpoint/matching.js';
import { architectureOfCheckpoint, type Model } from '../../checkpoint/model.js';
import { stepsTo, translate } from '../../checkpoint/translate.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { type Architecture, expertName } from '../../models/shared/architecture.js';
import { mlxName } from '../../models/shared/mlx.js';
import { valueCount } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { type Step, stepsBetween } from '../../tensor/steps.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { type Adapter, badTensor, type Change } from './adapter.js';
import { readerOf } from './base.js';

/** A stretch of a stored weight: all of it, or one expert's matrix. */
export interface Slot {
  readonly weight: Weight;
  readonly start: number;
  /** As the adapter sees it. */
  readonly shape: readonly number[];
  /** From the adapter's layout to the stored one. */
  readonly steps: readonly Step[];
}

/** The classes that hold a model each put one of these before its names. */
const WRAPPERS = ['model', 'language_model', 'transformer'];
/** transformers 4 has this level within a vision tower, and transformers 5 does not. */
const INNER_WRAPPER = 'vision_model';

function expertSlots({ rule, weights, fused }: Match, count: number): Slot[] {
  const { shape } = rule;
  if (!fused) return weights.map((weight) => ({ weight, start: 0, shape, steps: [] }));
  return Array.from({ length: count }, (_, expert) => ({
    weight: weights[0] as Weight,
    start: (expert * fused.parts + fused.part) * valueCount(shape),
    shape,
    steps: fused.isTransposed ? [{ kind: 'transpose' }] : [],
  }));
}

function namedSlots(model: Model, match: Match, dialect: Adapter['dialect']): [string, Slot[]][] {
  const { rule, weights } = match;
  const names = [rule.hf, ...(rule.aliases ?? []), mlxName(model.architecture.mlx, rule, model.config)];
  if (rule.experts) {
    const slots = expertSlots(match, rule.experts.count);
    const apart = (name: string): [string, Slot[]][] => slots.map((slot, expert) => [expertName(name, expert), [slot]]);
    return names.flatMap((name) => (name.includes('*') ? apart(name) : [[name, slots]]));
  }
  const taken = stepsTo(dialect, model, rule);
  const { shape } = applySteps({ dtype: 'F32', shape: rule.shape, extents: [] }, taken);
  const steps = stepsBetween(taken, stepsTo(model.dialect, model, rule));
  return names.map((name) => [name, [{ weight: weights[0] as Weight, start: 0, shape, steps }]]);
}

/** Within a dialect, names are enough, so any architecture will do. Across dialects, only a tensor map knows the layout. */
export class Slots {
  readonly architecture: Architecture | undefined;
  readonly #base: Checkpoint;
  readonly #dialect: Adapter['dialect'];
  readonly #wrappers: readonly unknown[];
  readonly #stored: ReadonlyMap<string, readonly Weight[]>;
  #mapped: ReadonlyMap<string, readonly Slot[]> | undefined;

  constructor(base: Checkpoint, dialect: Adapter['dialect']) {
    this.architecture = architectureOfCheckpoint(base);
    this.#base = base;
    this.#dialect = dialect;
    const { config } = base;
    this.#wrappers = config instanceof Config ? [...WRAPPERS, config.get('model_type')] : WRAPPERS;
    this.#stored = groupBy(base.dialect === dialect ? [...base.weights.values()] : [], ({ name }) => this.bare(name));
    if (base.dialect !== dialect && !this.architecture) {
      const found = `${locationOf(base)} is in the ${base.dialect} dialect and the adapter in the ${dialect} one`;
      const remedy = `Merge it into the ${dialect} model that it was trained on.`;
      throw new WeightsmithError('unsupported', `${found}, and this architecture has no tensor map. ${remedy}`);
    }
  }

  /** A name without its wrappers. */
  bare(name: string): string {
    const segments = name.split('.').filter((segment, index) => index === 0 || segment !== INNER_WRAPPER);
    return segments.slice(segments.findIndex((segment) => !this.#wrappers.includes(segment))).join('.');
  }

  /** One slot, or one for each expert of a stack. */
  find({ name, tensors: [tensor] }: Change): readonly Slot[] {
    const alike = this.#stored.get(this.bare(name)) ?? [];
    const [weight, twin] = alike.some((each) => each.name === name) ? [this.#base.weights.get(name)] : alike;
    if (twin) {
      throw badTensor(tensor, `could be for ${listSome(alike.map((each) => each.name))}. Give it the name of one.`);
    }
    const slots = weight ? [{ weight, start: 0, shape: weight.shape, steps: [] }] : this.#inTensorMap(name);
    if (slots) return slots;
    const remedy = 'Check that the adapter was trained on this model, with the same head.';
    throw badTensor(tensor, `is for ${name}, which ${locationOf(this.#base)} does not have. ${remedy}`);
  }

  #inTensorMap(name: string): readonly Slot[] | undefined {
    const base = this.#base;
    if (this.#mapped || !this.architecture) return this.#mapped?.get(this.bare(name));
    try {
      const model = readerOf(base).model();
      // Slots take their shapes from the tensor map, and this holds the weights to them.
      translate(model, 'hf', { splitExperts: true });
      const entries = model.matches.flatMap((match) => namedSlots(model, match, this.#dialect));
      this.#mapped = new Map(entries.map(([each, slots]) => [this.bare(each), slots]));
    } catch (error) {
      // Within a dialect the base need not be a whole model.
      if (base.dialect !== this.#dialect || !(error instanceof WeightsmithError)) throw error;
    }
    return this.#mapped?.get(this.bare(name));
  }
}

/** A stack of experts that was found by name is one slot. This gives one for each. */
export function perExpert(slots: readonly Slot[]): readonly Slot[] {
  const [slot] = slots;
  if (slots.length > 1 || slot?.shape.length !== 3 || slot.steps.length > 0) return slots;
  const [count = 0, ...shape] = slot.shape;
  return Array.from({ length: count }, (_, expert) => ({ ...slot, start: expert * valueCount(shape), shape }));
}

/** The shape of all the slots together. */
export function shapeOf(slots: readonly { readonly shape: readonly number[] }[]): readonly number[] {
  return [...(slots.length > 1 ? [slots.length] : []), ...(slots[0]?.shape ?? [])];
}
