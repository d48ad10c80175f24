import type { Warning } from '../errors.js';
import type { Summary } from '../run/summary.js';

export type FitDialect = 'gguf' | 'mlx';

/** One of the two. */
export interface Budget {
  /** Bytes of whole files. */
  readonly size?: number;
  /** Bits of tensor data for each weight. */
  readonly bpw?: number;
}

/** A type that a tensor could have. */
export interface Candidate {
  /** As the container spells it: `Q4_K`, `MLX4_G64_BF16`. */
  readonly dtype: string;
  /** As a recipe spells it: `q4_k`, `mlx-4bit`. */
  readonly type: string;
  readonly bytes: number;
}

export interface FittedTensor extends Candidate {
  readonly name: string;
  readonly shape: readonly number[];
  /** Whether a rule of `recipe` gave it its type. */
  readonly pinned: boolean;
  /** Squared error over squared values, both weighted. This and the next two are absent where a tensor is never quantized. */
  readonly error?: number;
  readonly sensitivity?: number;
  /** `sensitivity` × `error`. */
  readonly cost?: number;
}

/** A whole model. */
export interface FitPoint {
  /** Of whole files. */
  readonly bytes: number;
  /** Of tensor data alone. */
  readonly bitsPerWeight: number;
  readonly cost: number;
}

interface PresetPoint extends FitPoint {
  /** As `convert --type` takes it. */
  readonly name: string;
}

/** Its sizes are exactly those of what `convert` writes from the recipe. */
export interface FitResult extends Summary {
  /** As a receipt names it. */
  readonly source: string;
  readonly to: FitDialect;
  readonly budget: Budget;
  /** The sum over the tensors, which is what was minimized. */
  readonly cost: number;
  /** Every tensor of the output. */
  readonly tensors: readonly FittedTensor[];
  /** The best models at up to 200 sizes, from the smallest to the one of least cost. */
  readonly curve: readonly FitPoint[];
  /** llama.cpp's presets, or MLX's uniform types, of which every tensor's type was measured. Smallest first. */
  readonly presets: readonly PresetPoint[];
  /** The text of the recipe. */
  readonly recipe: string;
  /** Whether every error came from the cache. */
  readonly cached: boolean;
  readonly warnings: readonly Warning[];
}
