import { setTimeout as sleep } from 'node:timers/promises';
import { throwIfAborted, WeightsmithError } from '../../errors.js';
import { TransferFailure } from './failure.js';

export interface Timing {
  /** How long a server may stay silent. */
  readonly stallMs: number;
  /** Ends early, without an error, if the signal is aborted. */
  readonly wait: (milliseconds: number, signal: AbortSignal) => Promise<void>;
}

export const DEFAULT_TIMING: Timing = {
  stallMs: 30_000,
  wait: (milliseconds, signal) => sleep(milliseconds, undefined, { signal }).catch(() => undefined),
};

const MAX_ATTEMPTS = 8;
const FIRST_DELAY_MS = 250;
/** Twice the five-minute window of the Hub's rate limits. */
const MAX_REQUESTED_WAIT_MS = 600_000;

/** Calls `progressed` when it has gained bytes, which restores the whole allowance of attempts. */
export type Attempt<Result> = (progressed: () => void) => Promise<Result>;

/** Gives the delay before the next attempt, or throws if there is to be none. */
function delayAfter(failure: TransferFailure, failures: number, location: string): number {
  const { transient, waitMs = 0, remedy = 'Check the network and the server, then run again.' } = failure.details;
  const giveUp = (ending: string): WeightsmithError =>
    new WeightsmithError('network-failed', `Cannot read ${location}: ${failure.message}${ending}`);
  if (!transient) throw giveUp(`. ${remedy}`);
  if (waitMs > MAX_REQUESTED_WAIT_MS) {
    const limit = `the limit is ${MAX_REQUESTED_WAIT_MS / 1000} s`;
    throw giveUp(` and asked for a wait of ${Math.ceil(waitMs / 1000)} s; ${limit}. Run again after that time.`);
  }
  if (failures >= MAX_ATTEMPTS) throw giveUp(`, on the last of ${MAX_ATTEMPTS} attempts. ${remedy}`);
  // Reads that failed together should not come back together.
  const jitter = 1 + Math.random() / 4;
  return Math.max(waitMs, FIRST_DELAY_MS * 2 ** (failures - 1) * jitter);
}

interface RetryOptions {
  readonly timing: Timing;
  readonly signal: AbortSignal;
  readonly onWait: (milliseconds: number, cause: string) => void;
}

export async function withRetries<Result>(
  location: string,
  attempt: Attempt<Result>,
  { timing, signal, onWait }: RetryOptions,
): Promise<Result> {
  let failures = 0;
  const progressed = (): void => {
    failures = 0;
  };
  for (;;) {
    throwIfAborted(signal);
    try {
      return await attempt(progressed);
    } catch (error) {
      throwIfAborted(signal);
      if (!(error instanceof TransferFailure)) throw error;
      failures++;
      const delay = delayAfter(error, failures, location);
      onWait(delay, error.message);
      await timing.wait(delay, signal);
    }
  }
}
