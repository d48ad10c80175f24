import type { Dialect } from '../../checkpoint/checkpoint.js';
import { encodingOf } from '../../encodings/registry.js';
import { WeightsmithError } from '../../errors.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import type { Preset } from '../../recipes/presets.js';
import { presetNamed } from '../../recipes/type-names.js';
import type { WriteOptions } from '../write.js';

/** The options that decide what is written. A receipt records them. */
export interface ConversionSettings {
  /** By default it follows from a `.gguf` destination or from the type, and is otherwise `hf`. */
  readonly to?: Dialect;
  /** `f32`, `f16`, `bf16`, or for GGUF a llama.cpp preset such as `q4_k_m`. Without it, encodings are kept. */
  readonly type?: string;
  /** A file of `pattern=type` rules, whose patterns cover whole parts of a name. They beat the type. */
  readonly recipe?: string;
  /** A file of such rules under llama.cpp's reading, in which a pattern may match anywhere. */
  readonly tensorTypeFile?: string;
  /** An importance matrix from llama-imatrix. */
  readonly imatrix?: string;
  /** Bytes of tensor data in each shard. By default 5 GB for a safetensors folder, and no limit for GGUF. */
  readonly maxShardSize?: number;
  /** Allow quantizing tensors that are quantized already. */
  readonly allowRequantize?: boolean;
  /** Let NaN and infinite values into float tensors, with a warning. */
  readonly allowNonFinite?: boolean;
  /** Fail where a tensor's rows do not fit its type, instead of falling back to another. */
  readonly strict?: boolean;
  /** llama.cpp's name for the pre-tokenizer, in place of the one told from tokenizer.json. */
  readonly preTokenizer?: string;
  /** The GGUF's `general.name`. */
  readonly name?: string;
}

export interface ConvertOptions extends ConversionSettings, WriteOptions {}

/** A checked request. */
export interface Target extends ConversionSettings {
  readonly to: Dialect;
  readonly preset: Preset | undefined;
  readonly destination: Destination;
}

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

function dialectFor(destination: string, asked: string | undefined, preset: Preset | undefined): Dialect {
  if (asked !== undefined && asked !== 'hf' && asked !== 'gguf')
    throw usage(`--to must be hf or gguf, not "${asked}".`);
  const demands: [Dialect, string][] = [];
  if (asked) demands.push([asked, `--to ${asked}`]);
  if (/\.gguf$/i.test(destination)) demands.push(['gguf', `the name ${destination}`]);
  if (/\.safetensors$/i.test(destination)) demands.push(['hf', `the name ${destination}`]);
  if (preset && encodingOf(preset.base).kind === 'quantized')
    demands.push(['gguf', `--type ${preset.name.toLowerCase()}`]);
  const [forGguf, forHf] = (['gguf', 'hf'] as const).map(
    (wanted) => demands.find(([dialect]) => dialect === wanted)?.[1],
  );
  if (forGguf && forHf)
    throw usage(`These disagree: ${forGguf} means GGUF, and ${forHf} means safetensors. Change one of them.`);
  return forGguf ? 'gguf' : 'hf';
}

export function settingsOf(options: ConvertOptions): ConversionSettings {
  const {
    to,
    type,
    recipe,
    tensorTypeFile,
    imatrix,
    maxShardSize,
    allowRequantize,
    allowNonFinite,
    strict,
    preTokenizer,
    name,
  } = options;
  return {
    to,
    type,
    recipe,
    tensorTypeFile,
    imatrix,
    maxShardSize,
    allowRequantize,
    allowNonFinite,
    strict,
    preTokenizer,
    name,
  };
}

export function resolveTarget(location: string, settings: ConversionSettings): Target {
  const preset = settings.type === undefined ? undefined : presetNamed(settings.type);
  const to = dialectFor(location, settings.to?.toLowerCase(), preset);
  const destination = destinationAt(location, to === 'gguf' || /\.safetensors$/i.test(location) ? 'file' : 'folder');
  const { maxShardSize, preTokenizer, name, imatrix, recipe, tensorTypeFile } = settings;
  if (maxShardSize !== undefined && !(maxShardSize >= 1))
    throw usage(`--max-shard-size must be above zero, not ${maxShardSize}.`);
  if (maxShardSize !== undefined && to === 'hf' && destination.kind === 'file') {
    throw usage(`--max-shard-size needs a folder for safetensors, and ${location} is one file.`);
  }
  if (to !== 'gguf' && (preTokenizer ?? name ?? imatrix ?? tensorTypeFile) !== undefined)
    throw usage('--imatrix, --tensor-type-file, --pre-tokenizer and --name apply only to GGUF output.');
  if (recipe !== undefined && tensorTypeFile !== undefined)
    throw usage('--recipe and --tensor-type-file read rules in different ways. Give only one.');
  return { ...settings, to, preset, destination };
}
