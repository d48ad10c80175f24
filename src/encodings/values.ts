import type { Packing } from './packings/packing.js';
import { partLengths } from './registry.js';

export interface Place {
  readonly file: string;
  readonly offset: number;
}

/** Some bytes of a source file. */
export interface Span extends Place {
  readonly bytes: number;
}

/** Values that lie together in a source file, or that follow each other in a packing. */
export interface Run extends Place {
  /** The stored tensor that they belong to. */
  readonly tensor: string;
  readonly values: number;
  /** Where the encoding's further parts lie for these values. */
  readonly companions?: readonly Place[];
  /** If set, the place only says where the weight begins. */
  readonly packed?: { readonly packing: Packing; readonly first: number };
}

/** A sequence of values of one type: its runs, end to end. */
export interface Values {
  readonly dtype: string;
  readonly runs: readonly Run[];
}

export function runAt(tensor: string, [first, ...companions]: readonly Place[], values: number): Run {
  const run = { tensor, ...(first as Place), values };
  return companions.length > 0 ? { ...run, companions } : run;
}

/** One for each part of the encoding. */
export function placesOf({ file, offset, companions = [] }: Run): Place[] {
  return [{ file, offset }, ...companions];
}

/** `values` of a run's values, from `start` on. */
export function subrun(run: Run, dtype: string, start: number, values: number): Run {
  const { packed } = run;
  if (packed) return { ...run, values, packed: { packing: packed.packing, first: packed.first + start } };
  const skipped = partLengths(dtype, start);
  const places = placesOf(run).map(({ file, offset }, part) => ({ file, offset: offset + (skipped[part] ?? 0) }));
  return runAt(run.tensor, places, values);
}

/** The runs that hold `count` values from `first` on. */
export function runsWithin({ dtype, runs }: Values, first: number, count: number): Run[] {
  const within: Run[] = [];
  let runStart = 0;
  for (const run of runs) {
    if (runStart >= first + count) break;
    const from = Math.max(first, runStart);
    const to = Math.min(first + count, runStart + run.values);
    if (from < to) within.push(subrun(run, dtype, from - runStart, to - from));
    runStart += run.values;
  }
  return within;
}

/** The bytes that a run is made from: one span for each part, or for a packed run all that its packing reads. */
export function spansOf(run: Run, dtype: string): Span[] {
  if (run.packed) {
    const operands = Object.values(run.packed.packing.operands);
    return operands.flatMap((operand) => operand.runs.flatMap((each) => spansOf(each, operand.dtype)));
  }
  const lengths = partLengths(dtype, run.values);
  return placesOf(run).map(({ file, offset }, part) => ({ file, offset, bytes: lengths[part] ?? 0 }));
}
