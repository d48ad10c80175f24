import { type ErrorCode, WeightsmithError } from '../../errors.js';

/** A fault in the model. */
export interface Finding {
  readonly code: string;
  readonly message: string;
  /** Relative to the model's folder. */
  readonly file?: string;
  readonly tensor?: string;
}

/** What one check did. */
export interface Outcome {
  /** For people: what was checked, or why nothing was. */
  readonly detail: string;
  readonly findings: readonly Finding[];
  readonly isSkipped?: boolean;
}

export const skipped = (detail: string): Outcome => ({ detail, findings: [], isSkipped: true });

/** These say nothing of the model's health. */
const NOT_FAULTS: readonly ErrorCode[] = ['usage', 'access-denied', 'unsupported'];

export function isFault(error: unknown): error is WeightsmithError {
  return error instanceof WeightsmithError && error.exitCode === 2 && !NOT_FAULTS.includes(error.code);
}

/** What another job would stop at is a finding here. Any other error is thrown again. */
export function findingOf(error: unknown, place: Pick<Finding, 'file' | 'tensor'> = {}): Finding {
  if (!isFault(error)) throw error;
  return { code: error.code, message: error.message, ...place };
}
