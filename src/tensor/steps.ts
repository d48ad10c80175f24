/** Arithmetic on every value, in f32. */
export type ValueMap = 'add-one' | 'subtract-one' | 'negate-exp' | 'log-negated';

/** Cuts `groups × length` pieces into `groups` runs and takes one piece of each in turn: a0 a1 b0 b1 → a0 b0 a1 b1. */
export interface Interleaving {
  readonly groups: number;
  readonly length: number;
}

/** One way in which another dialect's layout of a tensor differs from Hugging Face's. Every step has an inverse. */
export type Step =
  | { readonly kind: 'transpose' }
  /** The pieces are single rows, and the pattern repeats to the end of the tensor. */
  | ({ readonly kind: 'interleave' } & Interleaving)
  /** The pieces are heads of `size` rows. They end the tensor, and any rows before them stay. */
  | ({ readonly kind: 'interleave-row-heads'; readonly size: number } & Interleaving)
  /** The pieces are heads of `size` columns, which make up each row. */
  | ({ readonly kind: 'interleave-column-heads'; readonly size: number } & Interleaving)
  /** Of an axis of size one. No value moves. */
  | { readonly kind: 'drop-axis' | 'add-axis'; readonly axis: number }
  | { readonly kind: 'map'; readonly map: ValueMap };

const INVERSE_MAPS: Readonly<Record<ValueMap, ValueMap>> = {
  'add-one': 'subtract-one',
  'subtract-one': 'add-one',
  'negate-exp': 'log-negated',
  'log-negated': 'negate-exp',
};

function invertStep(step: Step): Step {
  switch (step.kind) {
    case 'transpose':
      return step;
    case 'interleave':
    case 'interleave-row-heads':
    case 'interleave-column-heads':
      return { ...step, groups: step.length, length: step.groups };
    case 'drop-axis':
      return { ...step, kind: 'add-axis' };
    case 'add-axis':
      return { ...step, kind: 'drop-axis' };
    case 'map':
      return { ...step, map: INVERSE_MAPS[step.map] };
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
