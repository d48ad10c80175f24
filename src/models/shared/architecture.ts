import type { Warning } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { MlxLayout } from './mlx.js';

/** A stored tensor with all experts of a layer. Each expert has `parts` matrices in it, and `part` is the one meant. */
export interface FusedExperts {
  readonly name: string;
  readonly part: number;
  readonly parts: number;
  /** Set where the experts follow each other along the rows, with no axis of their own. */
  readonly isFlat?: boolean;
  readonly isTransposed?: boolean;
}

/** GGUF stacks a layer's experts in one tensor. In the hf names of such a rule, `*` stands for the expert's number. */
export interface Experts {
  readonly count: number;
  /** The other forms in which each dialect may store them. */
  readonly hf: readonly FusedExperts[];
  readonly gguf: readonly FusedExperts[];
  /** Set where transformers loads only the first of the hf forms, so that it is the one written. */
  readonly staysFused?: boolean;
}

export interface TensorRule {
  readonly hf: string;
  /** Other hf names, which are read but never written. */
  readonly aliases?: readonly string[];
  readonly gguf: string;
  /** In the hf dialect. Of one expert, if there are several. */
  readonly shape: readonly number[];
  /** From hf to gguf. Experts have none. */
  readonly steps?: readonly Step[];
  readonly experts?: Experts;
  readonly optional?: boolean;
  /** A flag in config.json, without which transformers has no such tensor. */
  readonly onlyWith?: string;
}

/** A number that config.json and GGUF metadata both hold. */
export interface Setting {
  readonly config: string;
  /** The key, less the architecture's prefix. */
  readonly gguf: string;
  readonly type: 'uint32' | 'float32';
  /** What transformers works out where config.json has none. May use the settings before it. */
  readonly default?: (config: Config) => number;
  /** Gives the value, where other keys can overrule this one. */
  readonly resolve?: (config: Config) => number;
  /** Written only if the config has it. */
  readonly optional?: boolean;
}

export type MetadataEntry =
  | readonly [key: string, type: 'uint32' | 'float32' | 'string', value: number | string]
  | readonly [key: string, type: 'int32[]', value: readonly number[]];

/** What llama.cpp needs that is neither a stored tensor nor a plain setting. */
export interface GgufExtras {
  readonly metadata: readonly MetadataEntry[];
  /** F32 vectors that are computed from the config. */
  readonly constants: readonly { readonly name: string; readonly values: readonly number[] }[];
  readonly warnings: readonly Warning[];
}

/** What a GGUF says of its model. */
export interface StoredModel {
  /** The plain settings, by their keys in config.json. */
  readonly settings: Config;
  /** The metadata, by its keys less the architecture's prefix. */
  readonly stored: Config;
  /** The vectors that `extras` computes. */
  readonly vectors: ReadonlyMap<string, readonly number[]>;
  /** The hf names of the rules that have a tensor. */
  readonly tensorNames: readonly string[];
}

export interface DropRule {
  readonly pattern: RegExp;
  readonly reason: string;
}

/** The spellings of a value that llama.cpp has built in, or works out from other settings. */
export type Assumption = readonly unknown[] | ((config: Config) => readonly unknown[]);

/** All that is known of one model family: a table from the hf dialect to the others. */
export interface Architecture {
  /** For people. */
  readonly label: string;
  /** config.json's `model_type`. */
  readonly modelTypes: readonly string[];
  /** transformers' class for the language model alone. */
  readonly className: string;
  /** GGUF's `general.architecture`. */
  readonly gguf: string;
  /** Other ways in which stored names begin, each with how the table spells it. */
  readonly prefixes: readonly (readonly [stored: string, table: string])[];
  /** The hf names of the token embedding and of the output head, which may share it. */
  readonly embedding: string;
  readonly head: string;
  readonly tiedByDefault: boolean;
  /** What transformers takes for keys that config.json leaves out. */
  readonly defaults?: JsonObject;
  readonly settings: readonly Setting[];
  /** By config key, which may name a section first, before a dot. */
  readonly assumes: Readonly<Record<string, Assumption>>;
  /** Those of `assumes` under whose other values the model has other tensors than the table's. */
  readonly layoutKeys?: readonly string[];
  /** The config keys that its functions read, besides those that the fields above name. */
  readonly reads?: readonly string[];
  /** Matches the classes in `auto_map` that its makers published, and that transformers has since taken in. */
  readonly adoptedCode?: RegExp;
  /** Set where activations pass the largest F16. */
  readonly outgrowsF16?: boolean;
  /** Stored tensors, of either dialect, that the other has no place for. */
  readonly drops: readonly DropRule[];
  readonly mlx: MlxLayout;
  /** Set where llama.cpp's converter does not widen routers to F32. */
  readonly keepsRouterType?: boolean;
  /** Set where experts that are stored apart are loaded apart, by modelling code of their own. */
  readonly splitExpertsAreLinear?: boolean;
  /** Matches the hf names of matrices that are stored as [inputs, outputs]. */
  readonly conv1d?: RegExp;
  /** Matches the hf names in multi-token prediction layers, and captures the layer's number. */
  readonly mtpLayerPattern?: RegExp;
  /** Added tokens that need no row in the embedding. */
  readonly unusedTokens?: readonly string[];
  /** A label for `general.name` that makes llama.cpp strip the space after special tokens, if the tokenizer does. */
  readonly strippingLabel?: string;
  /** `config` has every setting filled in. */
  tensors(config: Config): readonly TensorRule[];
  extras?(config: Config): GgufExtras;
  /** The inverse of `extras`: the keys of config.json that are not plain settings. One set to undefined is left out. */
  fromGguf?(model: StoredModel): JsonObject;
}

/** How config.json names the language model, without any vision encoder. */
export function textModelOf({ className, modelTypes }: Architecture): JsonObject {
  return { architectures: [className], model_type: modelTypes.find((type) => type.endsWith('_text')) ?? modelTypes[0] };
}

/** llama.cpp loads 512 at most. The limit keeps a wrong config from building a huge table. */
const MAX_COUNT = 4096;

/** How many layers, experts or heads a config key counts. */
export function boundedCount(config: Config, key: string): number {
  const count = config.size(key);
  if (count > MAX_COUNT) throw config.fault(key, `at most ${MAX_COUNT}`);
  return count;
}

/** The numbers of the layers that a config key counts. */
export function layerNumbers(config: Config, key: string): number[] {
  return Array.from({ length: boundedCount(config, key) }, (_, layer) => layer);
}

/** Puts the prefixes before every name in the rules. */
export function under(hfPrefix: string, ggufPrefix: string, rules: readonly TensorRule[]): TensorRule[] {
  const prefixed = (prefix: string, forms: readonly FusedExperts[]): FusedExperts[] =>
    forms.map((form) => ({ ...form, name: prefix + form.name }));
  return rules.map(({ hf, aliases, gguf, experts, ...rest }) => ({
    ...rest,
    hf: hfPrefix + hf,
    aliases: aliases?.map((alias) => hfPrefix + alias),
    gguf: ggufPrefix + gguf,
    experts: experts && { ...experts, hf: prefixed(hfPrefix, experts.hf), gguf: prefixed(ggufPrefix, experts.gguf) },
  }));
}

/** Repeats rules under `hfPrefix.N.` and `blk.N.`. */
export function inLayers(hfPrefix: string, layers: readonly number[], rules: readonly TensorRule[]): TensorRule[] {
  return layers.flatMap((layer) => under(`${hfPrefix}.${layer}.`, `blk.${layer}.`, rules));
}

/** The hf name of one expert's matrix. */
export function expertName(pattern: string, expert: number): string {
  return pattern.replace('*', String(expert));
}
