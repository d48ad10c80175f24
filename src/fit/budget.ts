import { type Warning, WeightsmithError } from '../errors.js';
import type { Plan } from '../plan/plan.js';
import { type SizedTensor, type Summary, summarize } from '../run/summary.js';
import { weightsOf } from '../run/write.js';
import { formatBytes, groupDigits } from '../text/phrases.js';
import type { Budget } from './result.js';

/** A plan, with its sizes. */
export interface Sized {
  readonly plan: Plan;
  readonly weights: readonly SizedTensor[];
  /** By name. */
  readonly dtypes: ReadonlyMap<string, string>;
  readonly summary: Summary;
  readonly dataBytes: number;
}

export function sized(plan: Plan): Sized {
  const weights = weightsOf(plan);
  const dataBytes = weights.reduce((sum, { bytes }) => sum + bytes, 0);
  const dtypes = new Map(weights.map(({ name, dtype }) => [name, dtype]));
  return { plan, weights, dtypes, summary: summarize(weights, plan.files), dataBytes };
}

export function checkedBudget({ size, bpw }: Budget): Budget {
  if ((size === undefined) === (bpw === undefined)) {
    throw new WeightsmithError('usage', 'Give one budget: --size, as in --size 16GB, or --bpw, as in --bpw 4.5.');
  }
  const [flag, value] = size === undefined ? ['--bpw', bpw] : ['--size', size];
  if (!(Number.isFinite(value) && (value as number) > 0)) {
    throw new WeightsmithError('usage', `${flag} must be a number above zero, not ${value}.`);
  }
  return size === undefined ? { bpw } : { size };
}

/** The bytes that a model leaves of a budget. Negative if it is too large. */
export function roomIn({ size, bpw = 0 }: Budget, { summary, dataBytes }: Sized): number {
  return size === undefined ? Math.floor((bpw * summary.parameters) / 8) - dataBytes : size - summary.bytes;
}

const describeBytes = (bytes: number): string => `${groupDigits(bytes)} bytes (${formatBytes(bytes)})`;

const describeBudget = ({ size, bpw }: Budget): string =>
  size === undefined ? `${bpw} bits per weight` : describeBytes(size);

/** The bits are rounded up, so that either figure works as a budget. */
function describeModel({ summary }: Sized): string {
  return `${describeBytes(summary.bytes)}, or ${Math.ceil(summary.bitsPerWeight * 1000) / 1000} bits per weight`;
}

export function budgetTooSmall(budget: Budget, smallest: Sized, isRestricted: boolean): WeightsmithError {
  const found = `The budget is ${describeBudget(budget)}, but the smallest model has ${describeModel(smallest)}.`;
  const remedy = isRestricted
    ? 'Raise the budget, or allow smaller types in --types or --recipe.'
    : 'Raise the budget.';
  return new WeightsmithError('budget-too-small', `${found} ${remedy}`);
}

export function budgetUnused(budget: Budget, largest: Sized): Warning {
  const message = `The budget is ${describeBudget(budget)}, but every tensor has its best type at ${describeModel(largest)}.`;
  return { code: 'budget-unused', message };
}
