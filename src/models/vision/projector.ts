// What a family declares of its projector: the vision encoder, and the layers that take its output to the language
// model. llama.cpp keeps those in a GGUF of their own. Below are the blocks that projectors share.

import type { Role } from '../../tensor/roles.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type {
  Architecture,
  GgufExtra,
  MetadataEntry,
  Setting,
  ShapeFinder,
  TextModel,
} from '../shared/architecture.js';
import { biasOf, inLayers, layerNumbers, type Rule, under, weight } from '../shared/rules.js';

/** The config that its functions take is `vision_config`, with `outerKeys` and with `TEXT_WIDTH`. */
export interface Projector
  extends Pick<TextModel, 'prefixes' | 'defaults' | 'settings' | 'assumes' | 'reads' | 'rules' | 'extras'> {
  /** For people. */
  readonly label: string;
  /** llama.cpp's name for it. */
  readonly type: string;
  /** The key for that name, less `clip.`, if it is not the usual one. */
  readonly typeKey?: string;
  /** Those of its settings that config.json has beside `vision_config`, and not within it. */
  readonly outerKeys?: readonly string[];
  readonly drops?: TextModel['drops'];
  /** For matrices that llama.cpp's converter does not give the file's type: the type, given the file's. */
  readonly typeOf?: (name: string, fileType: string) => string | undefined;
  /** Rows of the token embedding of which the GGUF has a copy: each token's text, by the tensor's name. */
  readonly tokenRows?: Readonly<Record<string, string>>;
  /** The settings that a GGUF implies by its lists or its tensors. Those that begin with `_` stay out of config.json. */
  impliedSettings(stored: Config, shapeOf: ShapeFinder): JsonObject;
  readonly images: ImageProcessor;
  readonly whole: WholeModel;
}

/** How a picture is prepared, which transformers keeps in preprocessor_config.json. */
interface ImageProcessor {
  /** Of each colour, in the published models. */
  readonly mean: readonly number[];
  readonly std: readonly number[];
  extras?(processor: Config, config: Config): readonly GgufExtra[];
  /** preprocessor_config.json but for the mean and the deviation, and processor_config.json. */
  fromGguf(stored: Config, config: Config): { readonly images: JsonObject; readonly processor: JsonObject };
}

/** The multimodal model in transformers. */
interface WholeModel {
  /** The first is written. */
  readonly modelTypes: readonly string[];
  readonly className: string;
  /** The families that its language model may be of. */
  readonly families: readonly Architecture[];
  /** The name in it for a name in the language model's tensor map. */
  readonly textName: (name: string) => string;
  /** The tokens that mark a picture, by the key of config.json that holds each one's id. */
  readonly tokens: Readonly<Record<string, string>>;
  /** The same, by the key under which the processor asks the tokenizer for them. */
  readonly namedTokens?: Readonly<Record<string, string>>;
  /** Further keys of config.json. */
  readonly config?: JsonObject;
}

/** The width of the language model. Only Qwen's `vision_config` has it under this key. */
export const TEXT_WIDTH = 'out_hidden_size';

export const HALVES = [0.5, 0.5, 0.5];
/** Of the pictures on which OpenAI's CLIP was trained. */
export const CLIP_COLOURS = { mean: [0.48145466, 0.4578275, 0.40821073], std: [0.26862954, 0.26130258, 0.27577711] };

export function visionCount(config: string, gguf: string, more?: Partial<Setting>): Setting {
  return { config, gguf: `vision.${gguf}`, type: 'uint32', ...more };
}

export function towerSettings(layers = 'num_hidden_layers', heads = 'num_attention_heads'): Setting[] {
  return [
    visionCount(TEXT_WIDTH, 'projection_dim'),
    visionCount('patch_size', 'patch_size'),
    visionCount('hidden_size', 'embedding_length'),
    visionCount('intermediate_size', 'feed_forward_length'),
    visionCount(layers, 'block_count'),
    visionCount(heads, 'attention.head_count'),
  ];
}

const EPSILON_KEY = 'vision.attention.layer_norm_epsilon';

export const epsilonSetting = (config: string): Setting => ({ config, gguf: EPSILON_KEY, type: 'float32' });

/** For a tower whose code fixes the epsilon of its norms. */
export const fixedEpsilon = (epsilon: number): MetadataEntry => [EPSILON_KEY, 'float32', epsilon];

/** By transformers' name, the flag that selects it. llama.cpp has one GELU, and takes the quick one if no flag is set. */
const ACTIVATION_FLAGS: ReadonlyMap<string, readonly string[]> = new Map([
  ['gelu_pytorch_tanh', ['use_gelu']],
  ['gelu_new', ['use_gelu']],
  ['gelu', ['use_gelu']],
  ['silu', ['use_silu']],
  ['swish', ['use_silu']],
  ['quick_gelu', []],
]);

export function activationExtra(config: Config): GgufExtra {
  const flags = ACTIVATION_FLAGS.get(config.text('hidden_act'));
  if (!flags) throw config.fault('hidden_act', `one that llama.cpp has: ${[...ACTIVATION_FLAGS.keys()].join(', ')}`);
  return { metadata: flags.map((flag) => [flag, 'bool', true]) };
}

export function activationFromGguf(stored: Config, gelu = 'gelu_pytorch_tanh'): JsonObject {
  if (stored.flag('use_gelu', false)) return { hidden_act: gelu };
  return { hidden_act: stored.flag('use_silu', false) ? 'silu' : 'quick_gelu' };
}

/** Early GGUFs have each other's names on the up and down matrices, and may misstate their width. */
export function feedForwardFromGguf(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const [rows, columns] = shapeOf('v.blk.0.ffn_up.weight') ?? [];
  const isSwapped = rows === stored.size('vision.embedding_length') && rows !== columns;
  return rows === undefined ? {} : { intermediate_size: isSwapped ? columns : rows, _swaps_up_and_down: isSwapped };
}

export function feedForwardMatrices(config: Config, names: { gate?: string; up: string; down: string }): Rule[] {
  const [hidden, inner] = [config.size('hidden_size'), config.size('intermediate_size')];
  const [up, down] = config.flag('_swaps_up_and_down', false) ? ['ffn_down', 'ffn_up'] : ['ffn_up', 'ffn_down'];
  return [
    ...(names.gate ? [weight('feed-forward', names.gate, 'ffn_gate', [inner, hidden])] : []),
    weight('feed-forward', names.up, up, [inner, hidden]),
    weight('feed-forward', names.down, down, [hidden, inner]),
  ];
}

export function squareMatrix(config: Config, role: Role, hf: string, gguf: string): Rule {
  return weight(role, hf, gguf, [config.size('hidden_size'), config.size('hidden_size')]);
}

/** Each weight, and then its bias. */
export function biased(rules: readonly Rule[]): Rule[] {
  return rules.flatMap((rule) => [rule, biasOf(rule)]);
}

/** Repeats rules under `hfPrefix.N.` and `v.blk.N.`. */
export function inTowerLayers(config: Config, hfPrefix: string, rules: readonly Rule[], key = 'num_hidden_layers') {
  return under('', 'v.', inLayers(hfPrefix, layerNumbers(config, key), rules));
}

export const COLOURS = 3;

/** A convolution that takes each patch of a picture to a vector. */
export function patchShape(config: Config): number[] {
  return [config.size('hidden_size'), COLOURS, config.size('patch_size'), config.size('patch_size')];
}

/** The side of a square of so many things, which a key counts. */
export function squareSide(config: Config, key: string): number {
  const side = Math.sqrt(config.size(key));
  if (Number.isInteger(side)) return side;
  throw config.fault(key, 'a square number');
}

/** For a tower with RoPE, whose base llama.cpp has built in. */
export function fixedRopeBase(base: number): TextModel['assumes'] {
  return {
    rope_theta: [base],
    'rope_parameters.rope_theta': [base],
    'rope_parameters.rope_type': ['axial', 'default'],
  };
}
