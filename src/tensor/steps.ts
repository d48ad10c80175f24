// The ways in which one layout of a weight differs from another. A tensor map's rules and `--map` both take these
// steps, and rearrange.ts carries them out. Every step has an inverse.

/** Arithmetic on every value, in f32. */
export type ValueMap = 'add-one' | 'subtract-one' | 'negate-exp' | 'log-negated';

/** Cuts `groups × length` pieces into `groups` and takes one piece of each in turn: a0 a1 b0 b1 → a0 b0 a1 b1. */
export interface Interleaving {
  readonly groups: number;
  readonly length: number;
}

/** Changes each tensor by itself. */
export type TensorStep =
  /** Of a matrix. The engine does this in bands, which is faster than `permute`. */
  | { readonly kind: 'transpose' }
  /** Axis `i` of the result is the old `axes[i]`. */
  | { readonly kind: 'permute'; readonly axes: readonly number[] }
  /** The pieces are single rows, and the pattern repeats to the end of the tensor. */
  | ({ readonly kind: 'interleave' } & Interleaving)
  /** The pieces are heads of `size` rows. They end the tensor, and any rows before them stay. */
  | ({ readonly kind: 'interleave-row-heads'; readonly size: number } & Interleaving)
  /** The pieces are heads of `size` columns, which make up each row. */
  | ({ readonly kind: 'interleave-column-heads'; readonly size: number } & Interleaving)
  /** Of an axis of size one. No value moves. */
  | { readonly kind: 'drop-axis' | 'add-axis'; readonly axis: number }
  /** One axis becomes two, of which the outer has `count` indices, or the reverse. No value moves. */
  | { readonly kind: 'unflatten' | 'flatten'; readonly axis: number; readonly count: number }
  /** So many rows from `at` on, which the model never reads, or which are zeros. They come back as zeros. */
  | { readonly kind: 'drop-rows' | 'add-rows'; readonly at: number; readonly count: number }
  /** Each factor is for so many `rows`, or a single one for all. The inverse may be off in the last bit. */
  | { readonly kind: 'scale'; readonly factors: readonly number[]; readonly rows?: readonly number[] }
  | { readonly kind: 'map'; readonly map: ValueMap };

export type Step =
  /** With `only`, it changes the tensor at that place and leaves the others. */
  | (TensorStep & { readonly only?: number })
  /** One tensor becomes several, or the reverse. `sizes` are their lengths along the axis. */
  | { readonly kind: 'split' | 'concatenate'; readonly axis: number; readonly sizes: readonly number[] }
  /** The same, along an axis that only the whole has. */
  | { readonly kind: 'unstack' | 'stack'; readonly axis: number };

const INVERSE_MAPS: Readonly<Record<ValueMap, ValueMap>> = {
  'add-one': 'subtract-one',
  'subtract-one': 'add-one',
  'negate-exp': 'log-negated',
  'log-negated': 'negate-exp',
};

const INVERSE_KINDS = {
  'drop-axis': 'add-axis',
  'add-axis': 'drop-axis',
  'drop-rows': 'add-rows',
  'add-rows': 'drop-rows',
  unflatten: 'flatten',
  flatten: 'unflatten',
  split: 'concatenate',
  concatenate: 'split',
  unstack: 'stack',
  stack: 'unstack',
} as const;

function invertStep(step: Step): Step {
  switch (step.kind) {
    case 'transpose':
      return step;
    case 'permute':
      return { ...step, axes: step.axes.map((_, axis) => step.axes.indexOf(axis)) };
    case 'interleave':
    case 'interleave-row-heads':
    case 'interleave-column-heads':
      return { ...step, groups: step.length, length: step.groups };
    case 'scale':
      return { ...step, factors: step.factors.map((factor) => 1 / factor) };
    case 'map':
      return { ...step, map: INVERSE_MAPS[step.map] };
    default:
      return { ...step, kind: INVERSE_KINDS[step.kind] } as Step;
  }
}

/** From the layout that `taken` gives to the one that `wanted` gives. A step that both take is neither undone nor redone. */
export function stepsBetween(taken: readonly Step[], wanted: readonly Step[]): Step[] {
  const isSame = (a: Step | undefined, b: Step | undefined): boolean => JSON.stringify(a) === JSON.stringify(b);
  let shared = 0;
  while (shared < taken.length && isSame(taken[shared], wanted[shared])) shared++;
  return [...taken.slice(shared).toReversed().map(invertStep), ...wanted.slice(shared)];
}

/** For each place, the piece that it takes. */
export function interleavedOrder({ groups, length }: Interleaving): number[] {
  return Array.from({ length: groups * length }, (_, place) => (place % groups) * length + Math.floor(place / groups));
}
