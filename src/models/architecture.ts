import type { Warning } from '../errors.js';
import type { Config } from './config.js';

/** One way in which GGUF's layout of a tensor differs from Hugging Face's. Every step has an inverse. */
export type Step =
  | { readonly kind: 'transpose' }
  /** Cuts each `groups × length` rows into `groups` runs and takes one row of each in turn: a0 a1 b0 b1 → a0 b0 a1 b1. */
  | { readonly kind: 'interleave'; readonly groups: number; readonly length: number };

export function invertSteps(steps: readonly Step[]): Step[] {
  return steps
    .toReversed()
    .map((step) => (step.kind === 'interleave' ? { ...step, groups: step.length, length: step.groups } : step));
}

export interface TensorRule {
  readonly hf: string;
  readonly gguf: string;
  /** In the hf dialect. */
  readonly shape: readonly number[];
  /** From hf to gguf. */
  readonly steps?: readonly Step[];
  readonly optional?: boolean;
}

/** A number that config.json and GGUF metadata both hold. */
export interface Setting {
  readonly config: string;
  /** The key, less the architecture's prefix. */
  readonly gguf: string;
  readonly type: 'uint32' | 'float32';
  /** What transformers takes where config.json has none. May use the settings before it. */
  readonly default?: (config: Config) => number;
}

/** What llama.cpp needs that is neither a stored tensor nor a plain setting. */
export interface GgufExtras {
  readonly metadata: readonly (readonly [key: string, type: 'uint32' | 'float32' | 'string', value: number | string])[];
  /** F32 vectors that are computed from the config. */
  readonly constants: readonly { readonly name: string; readonly values: readonly number[] }[];
  readonly warnings: readonly Warning[];
}

export interface DropRule {
  readonly pattern: RegExp;
  readonly reason: string;
}

/** All that is known of one model family: a table from the hf dialect to the gguf one. */
export interface Architecture {
  /** For people. */
  readonly label: string;
  /** config.json's `model_type` and `architectures`. */
  readonly modelTypes: readonly string[];
  readonly classes: readonly string[];
  /** GGUF's `general.architecture`. */
  readonly gguf: string;
  /** Other ways in which stored names begin, each with how the table spells it. */
  readonly prefixes: readonly (readonly [stored: string, table: string])[];
  /** The hf names of the token embedding and of the output head, which may share it. */
  readonly embedding: string;
  readonly head: string;
  readonly tiedByDefault: boolean;
  readonly settings: readonly Setting[];
  /** Config keys whose value llama.cpp has built in, with the spellings of that value. */
  readonly assumes: Readonly<Record<string, readonly (string | boolean)[]>>;
  /** Stored tensors, of either dialect, that the other has no place for. */
  readonly drops: readonly DropRule[];
  /** `config` has every setting filled in. */
  tensors(config: Config): readonly TensorRule[];
  extras?(config: Config): GgufExtras;
}

/** llama.cpp loads 512 at most. The limit keeps a wrong config from building a huge table. */
const MAX_LAYERS = 4096;

/** The numbers of the layers that a config key counts. */
export function layerNumbers(config: Config, key: string): number[] {
  const length = config.size(key);
  if (length > MAX_LAYERS) throw config.fault(key, `at most ${MAX_LAYERS}`);
  return Array.from({ length }, (_, layer) => layer);
}

/** Repeats rules under `hfPrefix.N.` and `blk.N.`. */
export function inLayers(hfPrefix: string, layers: readonly number[], rules: readonly TensorRule[]): TensorRule[] {
  return layers.flatMap((layer) =>
    rules.map((rule) => ({ ...rule, hf: `${hfPrefix}.${layer}.${rule.hf}`, gguf: `blk.${layer}.${rule.gguf}` })),
  );
}
