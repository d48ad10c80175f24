import type { Dialect } from '../../checkpoint/checkpoint.js';
import { encodingOf } from '../../encodings/registry.js';
import { WeightsmithError } from '../../errors.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import { findPreset, PRESETS, type Preset } from '../../recipes/presets.js';
import type { WriteOptions } from '../write.js';

/** The options that decide what is written. A receipt records them. */
export interface ConversionSettings {
  /** By default it follows from a `.gguf` destination or from the type, and is otherwise `hf`. */
  readonly to?: Dialect;
  /** `f32`, `f16`, `bf16`, or for GGUF a llama.cpp preset such as `q4_k_m`. Without it, encodings are kept. */
  readonly type?: string;
  /** Bytes of tensor data in each shard of a safetensors folder; 5 GB by default. */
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

function presetNamed(type: string): Preset {
  const preset = findPreset(type);
  if (preset) return preset;
  throw usage(`Unknown type "${type}". The types are: ${PRESETS.map(({ name }) => name.toLowerCase()).join(', ')}.`);
}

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
  const { to, type, maxShardSize, allowRequantize, allowNonFinite, strict, preTokenizer, name } = options;
  return { to, type, maxShardSize, allowRequantize, allowNonFinite, strict, preTokenizer, name };
}

export function resolveTarget(location: string, settings: ConversionSettings): Target {
  const preset = settings.type === undefined ? undefined : presetNamed(settings.type);
  const to = dialectFor(location, settings.to?.toLowerCase(), preset);
  const destination = destinationAt(location, to === 'gguf' || /\.safetensors$/i.test(location) ? 'file' : 'folder');
  const { maxShardSize, preTokenizer, name } = settings;
  if (maxShardSize !== undefined && !(maxShardSize >= 1))
    throw usage(`--max-shard-size must be above zero, not ${maxShardSize}.`);
  if (maxShardSize !== undefined && destination.kind === 'file') {
    throw usage(`--max-shard-size needs a safetensors folder as the destination, and ${location} is one file.`);
  }
  if (to !== 'gguf' && (preTokenizer ?? name) !== undefined)
    throw usage('--pre-tokenizer and --name apply only to GGUF output.');
  return { ...settings, to, preset, destination };
}
