import type { Dialect } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import type { CodebookName } from '../../quant/bnb/codebooks.js';
import { parseCodebook } from '../../quant/bnb/types.js';
import { type AffineScheme, parseAffineScheme } from '../../quant/mlx/types.js';
import type { Preset } from '../../recipes/presets.js';
import { presetNamed } from '../../recipes/type-names.js';
import type { WriteOptions } from '../../run/write.js';
import { encodingOf } from '../../tensor/encoding.js';
import { listSome } from '../../text/phrases.js';

/** The options that decide what is written. A receipt records them. */
export interface ConversionSettings {
  /** By default it follows from a `.gguf` destination or from the type, and is otherwise the source's, or `hf` for a GGUF. */
  readonly to?: Dialect;
  /** `f32`, `f16`, `bf16`, a llama.cpp preset such as `q4_k_m`, an MLX type such as `mlx-4bit`, `bnb-fp4` or `bnb-nf4`. Without it, encodings are kept. */
  readonly type?: string;
  /** Bytes of whole files. Each tensor's type is chosen as `fit` chooses it, and `recipe` pins tensors. */
  readonly fit?: number;
  /** False keeps the absmax values of bitsandbytes' blocks as floats. */
  readonly doubleQuant?: boolean;
  /** For the hf dialect: write each expert's matrices as linear layers of their own. */
  readonly splitExperts?: boolean;
  /** A YAML file of steps that rename and rearrange the source's tensors before their types are chosen. */
  readonly map?: string;
  /** A file of `pattern=type` rules, whose patterns cover whole parts of a name. They beat the type. */
  readonly recipe?: string;
  /** A file of such rules under llama.cpp's reading, in which a pattern may match anywhere. */
  readonly tensorTypeFile?: string;
  /** An importance matrix from llama-imatrix. */
  readonly imatrix?: string;
  /** A PEFT or MLX adapter to merge: its folder or a file in it, local or remote. */
  readonly lora?: string;
  /** Bytes of tensor data in each shard. By default 5 GB for hf, 5 GiB for MLX, and no limit for GGUF. */
  readonly maxShardSize?: number;
  /** Allow quantizing tensors that are quantized already. */
  readonly allowRequantize?: boolean;
  /** Let NaN and infinite values into float tensors, with a warning. */
  readonly allowNonFinite?: boolean;
  /** Fail where a tensor's rows do not fit its type, instead of falling back to another. */
  readonly strict?: boolean;
  /** llama.cpp's name for the pre-tokenizer, in place of the one told from tokenizer.json. */
  readonly preTokenizer?: string;
  /** The GGUF's `general.name`. By default it comes from the model card, config.json or the source's folder. */
  readonly name?: string;
}

export interface ConvertOptions extends ConversionSettings, WriteOptions {}

/** Not public. Under this key of its options, a replay gives the `sourceName` that the receipt records. */
export const SOURCE_NAME = Symbol('the name of the source');

export interface SourceNaming {
  readonly [SOURCE_NAME]?: string;
}

/** A checked request. */
export interface Target extends ConversionSettings {
  /** Undefined where only the source can tell. */
  readonly to: Dialect | undefined;
  readonly preset: Preset | undefined;
  readonly grid: AffineScheme | undefined;
  readonly book: CodebookName | undefined;
  readonly destination: Destination;
  /** Of the source's folder, where a new GGUF is named after it. */
  readonly sourceName?: string;
}

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

const DIALECTS: readonly Dialect[] = ['hf', 'gguf', 'mlx'];

/** The dialects that agree with every part of the request. */
function dialectsFor(
  destination: string,
  { to, type, fit, splitExperts, doubleQuant }: ConversionSettings,
  preset: Preset | undefined,
  grid: AffineScheme | undefined,
): readonly Dialect[] {
  const asked = DIALECTS.find((dialect) => dialect === to?.toLowerCase());
  if (to !== undefined && !asked) throw usage(`--to must be hf, gguf or mlx, not "${to}".`);
  const demands: [cause: string, allowed: readonly Dialect[]][] = [];
  if (asked) demands.push([`--to ${asked}`, [asked]]);
  if (preset && encodingOf(preset.base).kind === 'quantized') demands.push([`--type ${type}`, ['gguf']]);
  if (grid) demands.push([`--type ${type}`, ['mlx']]);
  if (parseCodebook(type ?? '')) demands.push([`--type ${type}`, ['hf']]);
  if (fit !== undefined) demands.push(['--fit', ['gguf', 'mlx']]);
  if (splitExperts) demands.push(['--split-experts', ['hf']]);
  if (doubleQuant === false) demands.push(['--no-double-quant', ['hf']]);
  if (/\.gguf$/i.test(destination)) demands.push([`the name ${destination}`, ['gguf']]);
  if (/\.safetensors$/i.test(destination)) demands.push([`the name ${destination}`, ['hf', 'mlx']]);
  const possible = DIALECTS.filter((dialect) => demands.every(([, allowed]) => allowed.includes(dialect)));
  if (possible.length > 0) return possible;
  const meanings = demands.map(([cause, allowed]) => `${cause} means ${allowed.join(' or ').toUpperCase()}`);
  throw usage(`These disagree: ${listSome(meanings)}. Change one of them.`);
}

const SETTING_NAMES: Readonly<Record<keyof ConversionSettings, true>> = {
  to: true,
  type: true,
  fit: true,
  doubleQuant: true,
  splitExperts: true,
  map: true,
  recipe: true,
  tensorTypeFile: true,
  imatrix: true,
  lora: true,
  maxShardSize: true,
  allowRequantize: true,
  allowNonFinite: true,
  strict: true,
  preTokenizer: true,
  name: true,
};

export function settingsOf(options: ConvertOptions): ConversionSettings {
  return Object.fromEntries(Object.entries(options).filter(([name]) => Object.hasOwn(SETTING_NAMES, name)));
}

function checkFit({ fit, type, tensorTypeFile }: ConversionSettings, to: Dialect | undefined): void {
  if (fit === undefined) return;
  if (!(Number.isFinite(fit) && fit > 0)) throw usage(`--fit must be a number of bytes above zero, not ${fit}.`);
  if ((type ?? tensorTypeFile) !== undefined) {
    throw usage('--fit chooses the types, so it takes no --type or --tensor-type-file. Pin tensors with --recipe.');
  }
  if (to === undefined) throw usage('--fit writes GGUF or MLX. Name a .gguf file, or pass --to mlx.');
}

export function resolveTarget(location: string, settings: ConversionSettings): Target {
  const { type, maxShardSize, preTokenizer, name, imatrix, recipe, tensorTypeFile } = settings;
  const grid = parseAffineScheme(type ?? '');
  const book = parseCodebook(type ?? '');
  const preset = type === undefined || grid || book ? undefined : presetNamed(type);
  const [first, ...others] = dialectsFor(location, settings, preset, grid);
  const to = others.length === 0 ? first : undefined;
  checkFit(settings, to);
  const destination = destinationAt(location, to === 'gguf' || /\.safetensors$/i.test(location) ? 'file' : 'folder');
  if (maxShardSize !== undefined && !(maxShardSize >= 1)) {
    throw usage(`--max-shard-size must be above zero, not ${maxShardSize}.`);
  }
  if (maxShardSize !== undefined && to !== 'gguf' && destination.kind === 'file') {
    throw usage(`--max-shard-size needs a folder for safetensors, and ${location} is one file.`);
  }
  // Under --fit a matrix also weighs MLX's errors.
  const encodingMatrix = settings.fit === undefined ? imatrix : undefined;
  if (to !== 'gguf' && (preTokenizer ?? name ?? encodingMatrix ?? tensorTypeFile) !== undefined) {
    throw usage('--imatrix, --tensor-type-file, --pre-tokenizer and --name apply only to GGUF output.');
  }
  if (recipe !== undefined && tensorTypeFile !== undefined) {
    throw usage('--recipe and --tensor-type-file read rules in different ways. Give only one.');
  }
  return { ...settings, to, preset, grid, book, destination };
}
