// What the trials found, as the cache keeps it.
import { isJsonObject } from '../text/json.js';
import type { Scope } from './prior-groups.js';

interface Trial extends Scope {
  readonly divergence: number;
  /** Of the tensors that it quantized, by their names in the GGUF. */
  readonly errors: Readonly<Record<string, number>>;
}

export interface Measurements {
  /** Of every tensor that a trial can change. Empty until the model has been converted. */
  readonly names: readonly string[];
  readonly trials: readonly Trial[];
  /** The longest time limit of a run that was not interrupted. */
  readonly seconds: number;
}

function isTrial(value: unknown): value is Trial {
  if (!isJsonObject(value) || !isJsonObject(value.errors) || typeof value.role !== 'string') return false;
  return [value.divergence, ...Object.values(value.errors)].every(Number.isFinite);
}

/** A record of any other form counts as none. */
export function measurementsFrom(record: unknown): Measurements {
  const { names, trials, seconds } = isJsonObject(record) ? record : ({} as Record<string, unknown>);
  const hasNames = Array.isArray(names) && names.every((name) => typeof name === 'string');
  const hasTrials = Array.isArray(trials) && trials.every(isTrial);
  if (hasNames && hasTrials && typeof seconds === 'number') return { names, trials, seconds };
  return { names: [], trials: [], seconds: 0 };
}
