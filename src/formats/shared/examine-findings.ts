// What a check finds, and how an error that would stop another job becomes a finding.

import { type ErrorCode, WeightsmithError } from '../../errors.js';
import type { Folder } from '../../io/source.js';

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

export const doesNotOpen = skipped('the model does not open');

export const noTensorMap = (architecture = ''): string => `there is no table for the architecture "${architecture}"`;

export function missingFile(folder: Folder, name: string, code = 'missing-file'): Finding {
  return { code, message: `${folder.location} lacks ${name}. Finish the download, or copy it again.`, file: name };
}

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

/** Gives a fault of the input as a value. */
export function orFault<Result>(action: () => Result): Result | WeightsmithError {
  try {
    return action();
  } catch (error) {
    if (error instanceof WeightsmithError) return error;
    throw error;
  }
}
