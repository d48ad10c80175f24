// What the stages of `fit` share: the request, each tensor's measured errors, and a cache of them, so that a second
// budget needs no weight read.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import type { OutputFormat, Space, Target } from '../formats/shared/format.js';
import { systemErrorCode } from '../io/descriptor.js';
import { readRecord, writeWhole } from '../io/files.js';
import { fingerprintOf } from '../io/fingerprint.js';
import { userCacheFolder } from '../io/hub/settings.js';
import { mapInBatches, type Source } from '../io/source.js';
import type { ImportanceMatrix } from '../recipes/importance.js';
import type { RuleList } from '../recipes/rules.js';
import type { JobOptions, WarningLog } from '../run/job.js';
import type { Budget, Candidate } from './result.js';

/** Raised when a record's form, the sampling or an encoder changes. */
const FORMAT_VERSION = 1;

export function keyOf(facts: unknown): string {
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 32);
}

/** A folder of JSON records. A change to any of its source files gives another folder. */
export class FitCache {
  readonly #folder: string;
  readonly #warnings: WarningLog;
  #hasWarned = false;

  private constructor(folder: string, warnings: WarningLog) {
    this.#folder = folder;
    this.#warnings = warnings;
  }

  static async of(sources: readonly Source[], warnings: WarningLog): Promise<FitCache> {
    const key = keyOf(await mapInBatches(sources, fingerprintOf));
    return new FitCache(path.join(userCacheFolder(), 'weightsmith', `fit-${FORMAT_VERSION}`, key), warnings);
  }

  /** Undefined for a record that is absent or is not JSON. The caller checks its form. */
  read(name: string): unknown {
    return readRecord(path.join(this.#folder, `${name}.json`));
  }

  /** A failure is only a warning, given once. */
  write(name: string, record: object): void {
    try {
      fs.mkdirSync(this.#folder, { recursive: true });
      writeWhole(path.join(this.#folder, `${name}.json`), JSON.stringify(record));
    } catch (error) {
      const cause = systemErrorCode(error);
      if (cause === undefined) throw error;
      if (this.#hasWarned) return;
      this.#hasWarned = true;
      const message = `Cannot write to ${this.#folder} (${cause}), so the next run will measure again. Set XDG_CACHE_HOME to another folder.`;
      this.#warnings.add([{ code: 'cache-unwritable', message }]);
    }
  }
}

export interface MeasuredCandidate extends Candidate {
  /** Σ importance × error², scaled from the sampled rows to the whole tensor. */
  readonly errorSquares: number;
  /** `errorSquares` over the tensor's `valueSquares`, or 0 if that is 0. */
  readonly error: number;
}

export interface MeasuredTensor {
  /** In the output's dialect. */
  readonly name: string;
  readonly shape: readonly number[];
  /** Undefined for MLX output of a model that has no tensor map. */
  readonly ggufName: string | undefined;
  /** Whether the matrix covers it. If not, every importance is 1. */
  readonly isWeighted: boolean;
  /** Σ importance × value², scaled from the sampled rows to the whole tensor. */
  readonly valueSquares: number;
  /** Smallest first. A pinned tensor has them all too. */
  readonly candidates: readonly MeasuredCandidate[];
}

export interface FitRequest {
  /** Under `convert --fit`, with its adapter and map applied. */
  readonly checkpoint: Checkpoint;
  /** The files of those two, on which what is measured depends. */
  readonly transforms?: readonly Source[];
  readonly format: OutputFormat;
  readonly target: Target;
  readonly budget: Budget;
  /** In capitals. */
  readonly types?: readonly string[];
  readonly pins: RuleList | undefined;
  readonly matrix: ImportanceMatrix | undefined;
  readonly options: JobOptions & SensitivityOptions & { readonly preTokenizer?: string };
  readonly warnings: WarningLog;
}

export interface FitContext extends FitRequest {
  readonly space: Space;
  /** For this source and matrix. */
  readonly cache: FitCache;
}

export interface SensitivityOptions {
  /** A text file on which llama-perplexity measures this model's sensitivities, in place of the prior. */
  readonly measure?: string;
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  readonly llamaCpp?: string;
  /** Seconds that measuring may take. By default 900. */
  readonly timeLimit?: number;
}
