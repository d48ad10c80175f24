// What users are told of a run that stops, and of one that carries on.

import type { Resources } from '../engine/resources.js';
import type { Kept } from '../engine/resume.js';
import { type ErrorCode, type Warning, WeightsmithError } from '../errors.js';
import { counted, formatBytes } from '../text/phrases.js';
import { DIFFERENCES } from './identity.js';
import type { Journal } from './journal.js';

/** Failures that say nothing against the work done so far. */
const RESUMABLE: readonly ErrorCode[] = ['interrupted', 'disk-full', 'io-failed', 'network-failed', 'access-denied'];

export function isResumable(error: unknown): error is WeightsmithError {
  return error instanceof WeightsmithError && RESUMABLE.includes(error.code);
}

export function withResumeAdvice({ code, message, cause }: WeightsmithError, workspace: string): WeightsmithError {
  const advice = `The same command carries on from here. Until then the unfinished work is in ${workspace}, which can be deleted.`;
  return new WeightsmithError(code, `${message} ${advice}`, { cause });
}

export function restartWarning(difference: NonNullable<Journal['discarded']>): Warning {
  const cause = difference === 'journal' ? 'no journal that can be read' : DIFFERENCES[difference];
  return {
    code: 'restarted',
    message: `An unfinished run on this destination had ${cause}, so this one starts afresh.`,
  };
}

export function strandedWarning(workspace: string): Warning {
  const found = `An unfinished run left its work in ${workspace}, from where it cannot be moved to the destination`;
  return { code: 'restarted', message: `${found}, so this one starts afresh. That folder can be deleted.` };
}

export function resumedWarning({ bytes, damaged }: Kept, { totalBytes }: Resources): Warning {
  const done = `Carrying on from an earlier run, which did ${formatBytes(bytes)} of ${formatBytes(totalBytes)}.`;
  const redone =
    damaged > 0 ? ` It also wrote ${counted(damaged, 'piece')} that the disk no longer has, to be done again.` : '';
  return { code: 'resumed', message: done + redone };
}
