// A job is one call of the library: its options, its warnings and the files that it has open.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { openSideFiles } from '../checkpoint/side-files.js';
import { checkLimits } from '../engine/resources.js';
import { throwIfAborted, type Warning } from '../errors.js';
import { openCheckpoint } from '../formats/index.js';
import type { CardFacts } from '../formats/shared/card.js';
import type { Destination } from '../io/output/destination.js';
import type { Location, Source } from '../io/source.js';
import type { Inputs } from './fill.js';
import { ExtraInputs } from './inputs.js';
import { checkOptionKinds, type Declarations, type JOB_OPTIONS, type OptionsOf, WRITE_OPTIONS } from './options.js';
import type { ManifestDraft, OwnOutput, Request } from './receipt.js';

/** What every job takes. */
export interface JobOptions extends OptionsOf<typeof JOB_OPTIONS> {}

/** What every writing job takes. */
export interface WriteOptions extends OptionsOf<typeof WRITE_OPTIONS> {}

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

export interface Job<Options extends JobOptions = JobOptions> {
  readonly options: Options;
  readonly warnings: WarningLog;
  readonly inputs: ExtraInputs;
  /** Set in the replay of a release that chose GGUF types as llama.cpp b9222 does. */
  readonly followsB9222?: boolean;
  /** Set in the replay of a release that took only the language model from mlx-vlm's folders. */
  readonly dropsTowers?: boolean;
}

/** Closes whatever the work has opened. The options have been checked by now. */
export async function withJob<Options extends JobOptions, Result>(
  options: Options,
  work: (job: Job<Options>) => Promise<Result>,
): Promise<Result> {
  const warnings = new WarningLog(options.onWarning);
  const inputs = new ExtraInputs({ signal: options.signal, warn: (warning) => warnings.add([warning]) });
  try {
    return await work({ options, warnings, inputs });
  } finally {
    await inputs.close();
  }
}

/** A job that reads every file is not warned of those passed over. */
export async function openLocated(
  { options, warnings }: Job,
  location: Location,
  { readsEveryFile = false, takesUnknownTypes = false } = {},
): Promise<Checkpoint> {
  const checkpoint = await openCheckpoint(location, { takesUnknownTypes });
  await checkInterrupted(options.signal);
  warnings.add(checkpoint.warnings.filter(({ code }) => !(readsEveryFile && code === 'ignored-files')));
  return checkpoint;
}

/** The source stays open until the job ends. */
export async function openSource(
  job: Job,
  source: string,
  how?: Parameters<typeof openLocated>[2],
): Promise<Checkpoint> {
  throwIfAborted(job.options.signal);
  return openLocated(job, await job.inputs.location(source), how);
}

/** For a job that begins by opening its source. */
export function withCheckpoint<Result>(
  source: string,
  options: JobOptions,
  work: (checkpoint: Checkpoint, warnings: WarningLog, inputs: ExtraInputs) => Promise<Result>,
): Promise<Result> {
  return withJob(options, async (job) => work(await openSource(job, source), job.warnings, job.inputs));
}

/** A writing job once it is planned: all that a run needs besides the plan. */
export interface WriteJob extends Job<WriteOptions>, Omit<Inputs, 'sources'> {
  readonly checkpoint: Checkpoint;
  readonly destination: Destination;
  readonly request: Pick<Request, 'command' | 'options'>;
  /** For `cast`: a file that needs the run's hashes. */
  readonly manifest?: ManifestDraft;
  /** For `release`: its quants, and what its card is made from. */
  readonly outputs?: readonly OwnOutput[];
  readonly card?: CardFacts;
  /** Runs once nothing stands in the job's way. */
  beforeWriting?(): Promise<void>;
}

/** The files that no output may replace. Side files count too, lest a destination named `config.json` take the model's. */
export async function protectedSources(checkpoint: Checkpoint, inputs: ExtraInputs): Promise<Source[]> {
  const sideFiles = checkpoint.folder.path ? await openSideFiles(checkpoint) : [];
  return [...checkpoint.files.map(({ source }) => source), ...sideFiles, ...inputs.sources];
}
