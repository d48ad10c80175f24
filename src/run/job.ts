import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { checkLimits } from '../engine/resources.js';
import { throwIfAborted, type Warning } from '../errors.js';
import { openCheckpoint } from '../formats/index.js';
import { type OpenOptions, openLocation } from '../io/location.js';
import { ExtraInputs } from './inputs.js';
import { checkOptionKinds, type Declarations, type JOB_OPTIONS, type OptionsOf, WRITE_OPTIONS } from './options.js';

/** What every job takes. */
export interface JobOptions extends OptionsOf<typeof JOB_OPTIONS> {}

/** Each function of the library calls this before it reads an option. `own` are the options of its command. */
export function checkJobOptions(options: JobOptions, own: Declarations = {}): void {
  checkOptionKinds(options, { ...own, ...WRITE_OPTIONS });
  checkLimits(options);
}

/** Planning and local reads never return to the event loop, which is where Ctrl-C and timers are heard. */
export async function checkInterrupted(signal: AbortSignal | undefined): Promise<void> {
  if (!signal) return;
  // The first turn may begin after the loop has looked for signals.
  await nextTurn();
  await nextTurn();
  throwIfAborted(signal);
}

export class WarningLog {
  readonly all: Warning[] = [];
  readonly #listener: JobOptions['onWarning'];

  constructor(listener: JobOptions['onWarning']) {
    this.#listener = listener;
  }

  add(warnings: readonly Warning[]): void {
    for (const warning of warnings) {
      this.all.push(warning);
      this.#listener?.(warning);
    }
  }
}

export type CheckpointJob<Result> = (
  checkpoint: Checkpoint,
  warnings: WarningLog,
  inputs: ExtraInputs,
) => Promise<Result>;

/** Opens a source for the length of a job. */
export async function withCheckpoint<Result>(
  source: string,
  options: JobOptions,
  job: CheckpointJob<Result>,
  { readsEveryFile = false } = {},
): Promise<Result> {
  checkJobOptions(options);
  throwIfAborted(options.signal);
  const warnings = new WarningLog(options.onWarning);
  const opening: OpenOptions = { signal: options.signal, warn: (warning) => warnings.add([warning]) };
  const inputs = new ExtraInputs(opening);
  const location = await openLocation(source, opening);
  try {
    const checkpoint = await openCheckpoint(location);
    await checkInterrupted(options.signal);
    warnings.add(checkpoint.warnings.filter(({ code }) => !(readsEveryFile && code === 'ignored-files')));
    return await job(checkpoint, warnings, inputs);
  } finally {
    await location.folder.close();
    await inputs.close();
  }
}
