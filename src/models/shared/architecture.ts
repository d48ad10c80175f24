// What a family's file declares: the family's names, and the components of its models.

import type { GgufMetadata } from '../../containers/gguf/values.js';
import type { Warning } from '../../errors.js';
import type { MatrixKind, Role } from '../../tensor/roles.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { TokenizerTraits } from '../../tokenizers/vocabulary.js';
import type { Rule } from './rules.js';
import type { VlmLayout } from './vlm.js';

export interface Architecture {
  /** For people. */
  readonly label: string;
  /** config.json's `model_type`. */
  readonly modelTypes: readonly string[];
  /** transformers' class for the language model alone. */
  readonly className: string;
  /** GGUF's `general.architecture`. */
  readonly gguf: string;
  /** The `model_type`s of multimodal models that may hold several families, and name theirs in `text_config`. */
  readonly wrappers?: readonly string[];
  /** Where families share a `model_type`: whether this language model's config is this one's. One without takes the rest. */
  readonly fitsConfig?: (config: Config) => boolean;
  /** The same where they share a name in GGUF. `stored` has the metadata less that prefix, and the names are GGUF's. */
  readonly fitsGguf?: (stored: Config, hasTensor: (name: string) => boolean, metadata: GgufMetadata) => boolean;
  /** Matches the classes in `auto_map` that its makers published, and that transformers has since taken in. */
  readonly adoptedCode?: RegExp;
  /**
   * Set where transformers has no class for the language model alone. A config.json that we write has that model in
   * `text_config`, beside these keys. They keep the encoder small that transformers makes up for the absent one.
   */
  readonly enclosingConfig?: JsonObject;
  /** The `quant_method` of a family whose makers publish no float weights. It is quantized without being asked twice. */
  readonly publishedAs?: string;
  readonly text: TextModel;
  /** Set where llama.cpp applies sentence-transformers' dense layers to the pooled vector. */
  readonly hasDenseLayers?: boolean;
  /** Set for a reranker that is published as a plain language model of the same name in GGUF. */
  readonly answering?: Answering;
  /** Layers for multi-token prediction. */
  readonly mtp?: {
    /** Matches at least one stored name of each, and captures its number. */
    readonly layers: RegExp;
    /** Set where they are numbered on from the model's own layers. It says what becomes of them in GGUF. */
    readonly appended?: 'kept' | 'dropped';
    /** The config key that counts them, where it is not the usual one for layers of their kind. */
    readonly key?: string;
  };
  /** A vision encoder, which is recognised by the hf names of its tensors. ../vision/ has the tensor maps of some. */
  readonly vision?: { readonly tensors: RegExp };
  readonly tokenizer?: TokenizerTraits;
  /** Absent where mlx-lm has no such model. */
  readonly mlx?: MlxLayout;
}

/** How a language model that answers whether a text fits is made a classifier. */
export interface Answering {
  /** Matches the names under which it is published. */
  readonly name: RegExp;
  /** The tokens whose rows become the head. The first says that the text fits. */
  readonly answers: readonly string[];
  /** What begins the names of its classes in transformers. */
  readonly stem: string;
  /** The hf name of that head. */
  readonly head: string;
}

/** The language model. */
export interface TextModel {
  /** Other ways in which stored names begin, each with how the rules spell it. */
  readonly prefixes: readonly (readonly [stored: string, inRules: string])[];
  /** The hf name of the token embedding. */
  readonly embedding: string;
  /** The output head, which may share the embedding. An encoder has none. */
  readonly head?: {
    readonly name: string;
    readonly isTiedByDefault: boolean;
    /** Set where llama.cpp has no way to tie it (`needed`), or always takes the embedding (`none`). */
    readonly inGguf?: 'needed' | 'none';
  };
  /** Matches the hf names of matrices that are stored as [inputs, outputs], in a rule or not. */
  readonly inputsFirst?: RegExp;
  /** Stored tensors, of any dialect, that the others have no place for. */
  readonly drops: readonly { readonly pattern: RegExp; readonly reason: string }[];
  /** Matches the GGUF names of matrices to which llama.cpp does not add an adapter's product, or adds it wrongly. */
  readonly unadaptable?: RegExp;
  /** Set where a GGUF has multipliers from the config folded into its weights, and no record of them. */
  readonly isScaledInGguf?: boolean;
  /** The float types that its activations overflow. */
  readonly overflows?: readonly string[];
  /** What transformers takes for keys that config.json leaves out. */
  readonly defaults?: JsonObject;
  readonly settings: readonly Setting[];
  /** By config key, which may name its sections first, each before a dot. */
  readonly assumes: Readonly<Record<string, Assumption>>;
  /** Those of `assumes` under whose other values the model has other tensors than the rules. */
  readonly layoutKeys?: readonly string[];
  /** The config keys that its functions read, besides those that the fields above name. */
  readonly reads?: readonly string[];
  /** The tensor map. `config` has every setting filled in. */
  rules(config: Config): readonly Rule[];
  extras?(config: Config): readonly GgufExtra[];
  /** Whole keys under `tokenizer.` that follow from the model. Those that the tokenizer's files give come first. */
  tokenizerKeys?(config: Config): readonly MetadataEntry[];
  /**
   * The keys of config.json that a GGUF implies by its lists or its tensors, and that are needed before `fromGguf`.
   * They overrule the plain `settings`, which are not checked yet.
   */
  impliedSettings?(stored: Config, shapeOf: ShapeFinder, settings: Config): JsonObject;
  /** The inverse of `extras`: the keys of config.json that are not plain settings. One set to undefined is left out. */
  fromGguf?(model: StoredModel): JsonObject;
}

/** How mlx-lm names, orders and lays out a model, where that differs from transformers. */
export interface MlxLayout {
  /** The name in mlx-lm for a name in the tensor map. */
  readonly rename?: (name: string, config: Config) => string;
  /** From hf to mlx, for the tensors whose hf names match, in a rule or not. */
  readonly steps?: readonly { readonly pattern: RegExp; readonly steps: readonly Step[] }[];
  /** A tensor whose shape tells whether those steps have been taken. */
  readonly sign?: { readonly pattern: RegExp; readonly hasShape: (shape: readonly number[]) => boolean };
  /** A layer's modules in the order in which mlx-lm makes them, which is the order in which it fills shards. */
  readonly order: readonly string[];
  /** The roles that mlx-lm gives 8 bits in groups of 64, whatever it is asked for. */
  readonly preciseRoles?: readonly MatrixKind[];
  /** The roles that mlx-lm holds as bare arrays, and so cannot load quantized. */
  readonly floatRoles?: readonly Role[];
  /** The matrices that the converter leaves as they are, though they load quantized. */
  readonly spared?: readonly MatrixKind[];

  /**
   * Whether mlx-lm uses a head that is `stored` although the config ties it, has `none`, cannot tie it (`needed`), or
   * needs one stored that is a `copy` of the embedding.
   */
  readonly head?: 'stored' | 'none' | 'needed' | 'copy';
  /** Set where mlx-lm reads only transformers 5's `rope_parameters`, or where the model has no RoPE. */
  readonly rope?: 'parameters' | 'none';
  /** Set where mlx-lm takes the model's settings only from `text_config`, as for a multimodal model. */
  readonly needsTextConfig?: boolean;
  /** Config keys that mlx-lm's model does not apply. */
  readonly ignores?: readonly string[];
  /** mlx-lm has the architecture's assumptions built in too, but for those that it `follows`, and these besides. */
  readonly assumes?: Readonly<Record<string, Assumption>>;
  readonly follows?: readonly string[];
  /** Settings under whose other values mlx-lm does not load the model at all. */
  readonly needs?: Readonly<Record<string, Assumption>>;
  /** The sliding window that transformers applies and mlx-lm does not, if there is one. */
  readonly lostWindow?: (settings: Config) => number | undefined;
  /** Config keys that mlx-lm needs under its own names, from the model's settings. */
  readonly config?: (settings: Config) => Readonly<Record<string, unknown>>;

  /** The whole multimodal model in mlx-vlm. `text` has the fields above in which that library differs from mlx-lm. */
  readonly vlm?: VlmLayout & { readonly text?: Partial<MlxLayout> };
  /** Set where those fields have been applied. */
  readonly runtime?: 'mlx-vlm';
}

export type SettingType = 'uint32' | 'float32' | 'bool' | 'string';
export type SettingValue = Scalar | readonly Scalar[];
type Scalar = number | boolean | string;

/** A value that config.json and GGUF metadata both hold. */
export interface Setting {
  readonly config: string;
  /** The key, less the architecture's prefix. */
  readonly gguf: string;
  readonly type: SettingType;
  /** Set where it may be a list, with a value for each layer. */
  readonly perLayer?: boolean;
  /** What transformers works out where config.json has none. May use the settings before it. */
  readonly default?: (config: Config) => SettingValue;
  /** Gives the value, where other keys can overrule this one. */
  readonly resolve?: (config: Config) => SettingValue;
  /** What llama.cpp takes where a GGUF lacks the key. */
  readonly whenAbsent?: SettingValue;
  /** Set where the head's output is scaled by it, and so the head's errors too. */
  readonly onLogits?: 'multiplies' | 'divides';
  /** Written only if the config has it. */
  readonly optional?: boolean;
}

/** A list is written as an array of the type. */
export type MetadataEntry = readonly [key: string, type: SettingType | 'int32', value: SettingValue];

/** Something that llama.cpp needs, and that is neither a stored tensor nor a plain setting. */
export interface GgufExtra {
  readonly metadata?: readonly MetadataEntry[];
  /** F32 vectors that are computed from the config. */
  readonly constants?: readonly { readonly name: string; readonly values: readonly number[] }[];
  readonly warnings?: readonly Warning[];
}

/** The shape of a GGUF's tensor, if it has one of that name. */
export type ShapeFinder = (name: string) => readonly number[] | undefined;

/** What a GGUF says of its model. */
export interface StoredModel {
  /** The plain settings, by their keys in config.json. */
  readonly settings: Config;
  /** The metadata, by its keys less the architecture's prefix. */
  readonly stored: Config;
  /** The vectors that `extras` computes. */
  readonly vectors: ReadonlyMap<string, readonly number[]>;
  /** The names of the rules that have a tensor. */
  readonly tensorNames: readonly string[];
}

/** The spellings of a value that llama.cpp has built in, or works out from other settings. */
export type Assumption = readonly unknown[] | ((config: Config) => readonly unknown[]);

export function extrasOf({ text }: Architecture, config: Config): Required<GgufExtra> {
  const extras = text.extras?.(config) ?? [];
  return {
    metadata: extras.flatMap((each) => each.metadata ?? []),
    constants: extras.flatMap((each) => each.constants ?? []),
    warnings: extras.flatMap((each) => each.warnings ?? []),
  };
}

/** For a setting that llama.cpp does not follow, though the model still runs. */
export function ignoredSetting(message: string): GgufExtra {
  return { warnings: [{ code: 'setting-ignored', message }] };
}

/** How config.json names the language model, without any vision encoder. */
export function textModelOf({ className, modelTypes }: Architecture): JsonObject {
  return { architectures: [className], model_type: modelTypes.find((type) => type.endsWith('_text')) ?? modelTypes[0] };
}

const OUTER_KEYS = ['architectures', 'model_type', 'transformers_version', 'quantization', 'quantization_config'];
const KEYS_OF_BOTH = ['tie_word_embeddings', 'dtype', 'torch_dtype'];

/** The language model's config, within the family's `enclosingConfig` if it has one. */
export function enclosed({ enclosingConfig }: Architecture, config: JsonObject): JsonObject {
  if (!enclosingConfig) return config;
  if (config.text_config) return { ...config, ...enclosingConfig };
  const entries = Object.entries(config).filter(([, value]) => value !== undefined);
  return {
    ...Object.fromEntries(entries.filter(([key]) => OUTER_KEYS.includes(key) || KEYS_OF_BOTH.includes(key))),
    ...enclosingConfig,
    text_config: {
      ...(enclosingConfig.text_config as JsonObject | undefined),
      ...Object.fromEntries(entries.filter(([key]) => !OUTER_KEYS.includes(key))),
    },
  };
}

/** Whether the config says that the head shares the embedding. */
export function declaresTied({ text }: Architecture, config: Config): boolean {
  return text.head !== undefined && config.flag('tie_word_embeddings', text.head.isTiedByDefault);
}

/** Why a stored tensor that no rule takes can be left out, if it can. */
export function dropReason({ text, vision }: Architecture, name: string): string | undefined {
  const reason = text.drops.find(({ pattern }) => pattern.test(name))?.reason;
  if (reason || !vision?.tensors.test(name)) return reason;
  return 'the vision encoder, since only the language model is converted';
}
