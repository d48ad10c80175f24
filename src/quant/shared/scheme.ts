// What a quantization scheme is: its types, how its models are read, and how they are written.

import type { Warning } from '../../errors.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { type Encoding, FLOAT_TYPES, packedEncoding } from '../../tensor/encoding.js';
import type { Packing, Unpacker } from '../../tensor/values.js';
import type { View } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import type { KnownKeys } from './known-keys.js';

export interface QuantScheme {
  readonly types: readonly QuantType[];
  /** By `kind`, for the packings that its readers make besides `scaled`. */
  readonly unpackers?: Readonly<Record<string, Unpacker>>;
  /** The values of `quant_method` that it reads. */
  readonly methods: readonly QuantMethod[];
  /** Set if `--type` and rules can ask for it in safetensors. */
  readonly writing?: Writing;
  /** The type that would keep a view's codes, to suggest when quantizing again is refused. */
  exactType?(view: View): string | undefined;
}

/** A quantized encoding, with what planners and checks need to know of it. */
export interface QuantType extends Encoding {
  /** As a rule spells it. Undefined if none can ask for it. */
  readonly typeName: string | undefined;
  /**
   * What its encoder makes of an importance matrix. With `expected` it runs without one, but llama-quantize allows
   * that only for the embedding and the head.
   */
  readonly importance: 'ignored' | 'optional' | 'expected' | 'required';
  /** Whether its encoder always searches for its scales, which costs many times as much as rounding. */
  readonly searches: boolean;
  /** `packing` is that of a prequantized weight. */
  noise(packing: Packing | undefined): NoiseModel;
}

/** How coarse a type's levels are, from which `diff` tells the error to expect. */
export interface NoiseModel {
  /** How many values of a row share a scale. Infinity where rows share it too. */
  readonly block: number;
  /** How many steps of an even grid span a block's range. For an uneven one, the even grid of equal error. */
  readonly steps: number;
  readonly isSymmetric: boolean;
  /** The largest multiple of an F16 scale that a value can be. */
  readonly reach?: number;
  /** The largest relative error, where steps grow with the value. */
  readonly ofValue?: number;
  /** Set where scales are themselves scaled, or blocks run down the columns. */
  readonly scalesAcrossRows?: boolean;
}

export function symmetric(block: number, steps: number, reach?: number): NoiseModel {
  return { block, steps, isSymmetric: true, reach };
}

export function withOffset(block: number, steps: number, reach?: number): NoiseModel {
  return { block, steps, isSymmetric: false, reach };
}

/** A type whose encoder, if it has one, rounds without a search. */
export function roundedType(encoding: Encoding, typeName: string | undefined, noise: QuantType['noise']): QuantType {
  return { ...encoding, typeName, importance: 'ignored', searches: false, noise };
}

/** The types of a packing that is only read: one for each float type that it may be decoded to. */
export function packedTypes(stem: string, loadedAs: Encoding, noise: QuantType['noise']): QuantType[] {
  return FLOAT_TYPES.map((floatType) => roundedType(packedEncoding(stem, floatType, loadedAs), undefined, noise));
}

/** One value of `quant_method` in config.json. */
export interface QuantMethod {
  readonly name: string;
  /** Other ways in which writers have spelled the name. */
  readonly aliases?: RegExp;
  /** A key that only its settings have, for early writers that left `quant_method` out. */
  readonly impliedBy?: string;
  /** The quantizer's own file of settings. It is looked for only where some tensor's name matches `sign`. */
  readonly settingsFile?: { readonly name: string; readonly sign: RegExp };
  /** If not, a tensor with the name of an activation scale is the model's own. */
  readonly scalesActivations: boolean;
  /** The key that lists the modules which are not quantized, if it has one. `--map` keeps that list true. */
  readonly floatModulesKey: string | undefined;
  /** A reader is loaded only for a model that needs it. */
  load(): Promise<Reader>;
}

export type StoredTensors = ReadonlyMap<string, Weight>;

/** What a reader needs to know of the model. */
export interface ModelToRead {
  /** What to decode to, where the scales do not tell. */
  readonly floatType: string;
  /** Matches the weights that the float model stores transposed, and quantizers as linear layers. */
  readonly conv1d: RegExp | undefined;
}

export interface Grouping {
  /** Made by `packedWeight`. Each replaces its subtensors. */
  readonly weights: readonly Weight[];
  readonly warnings?: readonly Warning[];
}

export interface Reader {
  readonly knownKeys: KnownKeys;
  /**
   * Finds the quantized weights among the stored tensors. It throws `unsupported` for a variant that is not decoded,
   * and `bad-quantization` for subtensors that do not fit together.
   */
  group(stored: StoredTensors, quantization: Config, model: ModelToRead): Grouping | Promise<Grouping>;
}

/** What the model card of a folder says of its format. */
export interface CardStyle {
  /** As the Hub names it. */
  readonly library: string;
  readonly tags: readonly string[];
  /** Completes "quantized for". */
  readonly runtime: string;
  /** Runs the model in the working folder. */
  readonly example: { readonly language: string; readonly lines: readonly string[] };
}

export const SERVER_CARD: CardStyle = {
  library: 'transformers',
  tags: ['vllm'],
  runtime: 'vLLM and SGLang',
  example: { language: 'sh', lines: ['vllm serve .'] },
};

interface Naming {
  /** The library's name, for messages. */
  readonly label: string;
  /** Its types, or the forms of their names, for `--help`. */
  readonly help: readonly string[];
  /** Its usual types, each with the bits that a quantized layer then takes for a weight. */
  readonly usualBits: Readonly<Record<string, number>>;
  /** Whether it quantizes its scales too, unless `--no-double-quant` is given. */
  readonly hasDoubleQuant: boolean;
  /** If the text names one of its types: the canonical name, as a receipt records it, and the bits of a code. */
  parse(text: string): { readonly name: string; readonly bits: number } | undefined;
}

/** A scheme that transformers loads. The hf format leaves all that is the scheme's own to its `Quantizer`. */
export interface HfWriting extends Naming {
  readonly format: 'hf';
  readonly card: CardStyle;
  /** Set where its loaders take each expert's matrices as layers of their own, so that fused experts are split. */
  readonly takesExpertsApart?: boolean;
  /** `type` is a canonical name. The code is loaded only for a job that needs it. */
  quantizer(type: string, model: ModelToWrite): Promise<Quantizer>;
}

/** MLX's scheme is written by MLX's format, since mlx-lm decides which modules it takes and how they are listed. */
export type Writing = HfWriting | (Naming & { readonly format: 'mlx' });

/** What a quantizer needs to know of the model and of the request. */
export interface ModelToWrite {
  /** Undefined for an architecture that has no tensor map. */
  readonly architecture: { readonly label: string } | undefined;
  /** Whether that map ends in one output layer, as a decoder's does. */
  readonly endsInHead: boolean;
  /** Whether it has given the language model's tensors their roles. */
  readonly hasRoles: boolean;
  /** Matches the weights that are stored transposed, and are no linear layers to transformers. */
  readonly conv1d: RegExp | undefined;
  readonly splitExperts: boolean;
  readonly doubleQuant: boolean;
}

/** One type applied to one model. A weight's stored tensors and kernels follow from the encoding that it is given. */
export interface Quantizer {
  /** Whether it quantizes this weight unasked. */
  takes(tensor: TypedTensor): boolean;
  /** Whether a rule can have it do so. */
  allows(tensor: TypedTensor): boolean;
  /** The encoding for a weight that is decoded to `floatType`. */
  dtypeFor(floatType: string): string;
  /** By name, the weights that were given its type but must stay floats, each with the cause. */
  misfits?(tensors: readonly TypedTensor[]): ReadonlyMap<string, string>;
  /** Tells each weight which others share its global scale. */
  withPeers?(tensors: readonly TypedTensor[]): TypedTensor[];
  /** `quantization_config`, for the tensors as they will be written. Undefined if none is quantized. */
  config(tensors: readonly TypedTensor[]): object | undefined;
  /** It throws if the result would be of no use. */
  warnings(tensors: readonly TypedTensor[]): Warning[];
}
