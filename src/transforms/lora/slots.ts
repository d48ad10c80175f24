// Finds where the base stores what an adapter names.

import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { expertStart, liesTogether } from '../../checkpoint/fused-experts.js';
import type { Match } from '../../checkpoint/matching.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import { mergedStart, shapesIn, translate, viewsIn } from '../../checkpoint/translate.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { expertName, type Form } from '../../models/shared/rules.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';
import { flattened } from '../../tensor/rearrange.js';
import { type Step, stepsBetween } from '../../tensor/steps.js';
import type { Values } from '../../tensor/values.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { type Adapter, badTensor, type Change } from './adapter.js';
import { readerOf } from './base.js';

/** A stretch of a stored weight: all of it, one expert's matrix, or one of several merged matrices. */
export interface Slot {
  readonly weight: Weight;
  readonly start: number;
  /** As the adapter sees it. */
  readonly shape: readonly number[];
  /** From the adapter's layout to the stored one. */
  readonly steps: readonly Step[];
  readonly standIn?: StandIn;
}

/** Where the base splits or joins what an adapter names, the changes are made to weights in the adapter's form. */
export interface StandIn {
  readonly adapted: Match;
  readonly stored: Match;
}

/** The classes that hold a model each put one of these before its names. */
const WRAPPERS = ['model', 'language_model', 'transformer'];
/** transformers 4 has this level within a vision tower, and transformers 5 does not. */
const INNER_WRAPPER = 'vision_model';

type NamedSlots = [name: string, slots: Slot[]];

/** A weight in the place of another, with other values. */
export function weightWith({ name, source, offset }: Weight, shape: readonly number[], values: Values): Weight {
  const { dtype, extents } = values;
  return { name, source, offset, shape, dtype, extents, bytes: byteLength(dtype, valueCount(shape)) };
}

function expertSlots({ rule, form: { fused }, weights }: Match): NamedSlots[] {
  if (fused && !liesTogether(fused)) return [];
  const [shape = []] = rule.shapes;
  const slots = Array.from({ length: rule.experts ?? 0 }, (_, expert): Slot => {
    if (!fused) return { weight: weights[expert] as Weight, start: 0, shape, steps: [] };
    const steps: Step[] = fused.isTransposed ? [{ kind: 'transpose' }] : [];
    return { weight: weights[0] as Weight, start: expertStart(shape, fused, expert), shape, steps };
  });
  const apart = (name: string): NamedSlots[] => slots.map((slot, expert) => [expertName(name, expert), [slot]]);
  const forms = [...rule.hf.read.filter((form) => !form.fused), rule.mlx.written];
  return forms.flatMap(({ names }) => names).flatMap((name) => (name.includes('*') ? apart(name) : [[name, slots]]));
}

function standInSlots(stored: Match, form: Form): NamedSlots[] {
  const views = viewsIn(form, stored).map(flattened);
  // A weight cannot stand for values that are still to be shifted or mapped.
  if (views.some(({ map }) => map)) return [];
  const [first] = stored.weights as [Weight];
  const weights = views.map((view, place) =>
    weightWith({ ...first, name: form.names[place] as string }, view.shape, view),
  );
  const standIn = { adapted: { rule: stored.rule, form, weights }, stored };
  return weights.map((weight) => [weight.name, [{ weight, start: 0, shape: weight.shape, steps: [], standIn }]]);
}

/** The steps that a product's factors cannot take. */
const STEPS_ON_VALUES: readonly Step['kind'][] = ['permute', 'unflatten', 'flatten', 'scale'];

function namedSlots(match: Match, dialect: Adapter['dialect']): NamedSlots[] {
  const { rule, weights } = match;
  if (rule.experts) return expertSlots(match);
  return rule[dialect].read.flatMap((form): NamedSlots[] => {
    const steps = stepsBetween(form.steps ?? [], match.form.steps ?? []);
    const isOneToOne = form.names.length === 1 && weights.length === 1;
    if (!isOneToOne || steps.some(({ kind }) => STEPS_ON_VALUES.includes(kind))) return standInSlots(match, form);
    const [shape = []] = shapesIn(rule, form);
    const start = mergedStart(match.form, shapesIn(rule, match.form)[0] ?? []);
    return [[form.names[0] as string, [{ weight: weights[0] as Weight, start, shape, steps }]]];
  });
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
    if (base.dialect === 'gguf' && this.architecture?.text.isScaledInGguf) {
      const found = `${locationOf(base)} has this ${this.architecture.label} model's multipliers folded into its weights, and does not record them`;
      throw new WeightsmithError(
        'unsupported',
        `${found}. An adapter needs them too, so use the original model as its base.`,
      );
    }
  }

  /** A name without its wrappers. */
  bare(name: string): string {
    const segments = name.split('.').filter((segment, index) => index === 0 || segment !== INNER_WRAPPER);
    return segments.slice(segments.findIndex((segment) => !this.#wrappers.includes(segment))).join('.');
  }

  /** The bare names that the tensor map may have for it, since a family's models begin their names in several ways. */
  spellings(name: string): string[] {
    const prefixes = (this.architecture?.text.prefixes ?? []).filter(([stored]) => name.startsWith(stored));
    const others = prefixes.map(([stored, inRules]) => inRules + name.slice(stored.length));
    return [...new Set([name, ...others].map((each) => this.bare(each)))];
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
    if (this.#mapped || !this.architecture) return this.#inMapped(name);
    try {
      const model = readerOf(base).model();
      // Slots take their shapes from the tensor map, and this holds the weights to them.
      translate(model, 'hf', { splitExperts: true });
      const entries = model.matches.flatMap((match) => namedSlots(match, this.#dialect));
      this.#mapped = new Map(entries.map(([each, slots]) => [this.bare(each), slots]));
    } catch (error) {
      // Within a dialect the base need not be a whole model.
      if (base.dialect !== this.#dialect || !(error instanceof WeightsmithError)) throw error;
    }
    return this.#inMapped(name);
  }

  #inMapped(name: string): readonly Slot[] | undefined {
    return this.spellings(name)
      .map((each) => this.#mapped?.get(each))
      .find(Boolean);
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
