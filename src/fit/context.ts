// What is known once the errors are measured, from which the sensitivities are told.
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import type { Space } from '../formats/shared/format.js';
import type { JobOptions, WarningLog } from '../run/job.js';
import type { FitCache } from './cache.js';
import type { SensitivityOptions } from './sensitivity.js';

/** A type that a tensor could have. */
export interface Candidate {
  /** As the container spells it: `Q4_K`, `MLX4_G64_BF16`. */
  readonly dtype: string;
  /** As a recipe spells it: `q4_k`, `mlx-4bit`. */
  readonly type: string;
  readonly bytes: number;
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
  /** Undefined for MLX output of a model that has no table. */
  readonly ggufName: string | undefined;
  /** Whether the matrix covers it. If not, every importance is 1. */
  readonly isWeighted: boolean;
  /** Σ importance × value², scaled from the sampled rows to the whole tensor. */
  readonly valueSquares: number;
  /** Smallest first. A pinned tensor has them all too. */
  readonly candidates: readonly MeasuredCandidate[];
}

export interface SensitivityContext {
  /** As the user gave it. */
  readonly source: string;
  /** Under `convert --fit`, with its adapter and map applied. */
  readonly checkpoint: Checkpoint;

  readonly space: Space;
  /** The importance matrix's path or URL. */
  readonly imatrix: string | undefined;
  readonly options: JobOptions &
    SensitivityOptions & { readonly allowRequantize?: boolean; readonly preTokenizer?: string };
  readonly warnings: WarningLog;
  /** For this source and matrix. */
  readonly cache: FitCache;
  /** Those that can be quantized. */
  readonly tensors: readonly MeasuredTensor[];
}
