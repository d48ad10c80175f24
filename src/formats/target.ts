// Checks a request to convert, settles which format it means, and warns of a destination that is named as another.

import path from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { ggufWithin } from '../io/model-name.js';
import { type Destination, destinationAt } from '../io/output/destination.js';
import type { Plan, PlannedTensor } from '../plan/plan.js';
import { typeThatFits } from '../quant/ggml/index.js';
import { parseType } from '../quant/index.js';
import { findPreset, presetNamed } from '../recipes/presets.js';
import type { RuleList } from '../recipes/rules.js';
import { encodingOf, rowLength } from '../tensor/encoding.js';
import { listSome } from '../text/phrases.js';
import { OUTPUT_FORMATS } from './index.js';
import type { ConversionSettings, Format, FormatSetting, Output, OutputFormat, Target } from './shared/format.js';

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

const formatsWhere = (test: (output: Output) => unknown): OutputFormat[] =>
  OUTPUT_FORMATS.filter(({ output }) => test(output));

const formatsReading = (setting: FormatSetting): OutputFormat[] =>
  formatsWhere(({ settings }) => settings.includes(setting));

/** As in `gguf, hf or mlx`. */
function formatNames(formats: readonly Format[]): string {
  const names = formats.map(({ name }) => name).sort();
  return [names.slice(0, -1).join(', '), names.at(-1)].filter(Boolean).join(' or ');
}

const capitalNames = (formats: readonly Format[]): string => formatNames(formats).toUpperCase().replace(' OR ', ' or ');

export const FIT_FORMATS = formatsWhere(({ fitting }) => fitting);

/** The one of `formats` that `--to` names. */
export function formatNamed(to: string, formats: readonly OutputFormat[]): OutputFormat {
  const format = formats.find(({ name }) => name === to.toLowerCase());
  if (!format) throw usage(`--to must be ${formatNames(formats)}, not "${to}".`);
  return format;
}

/** Where `--to` is not given: the first of `formats` that owns one of the types, or else the source's, if it is among them. */
export function impliedFormat(
  formats: readonly OutputFormat[],
  types: readonly string[],
  { dialect }: Checkpoint,
): OutputFormat | undefined {
  const owner = formats.find(({ output }) => types.some(output.ownsType));
  return owner ?? formats.find(({ name }) => name === dialect);
}

/** The format of a conversion. Where the request leaves it open, the destination is a folder or a safetensors file. */
export function settledFormat(target: Target, checkpoint: Checkpoint, rules: RuleList | undefined): OutputFormat {
  const possible = formatsWhere(({ writesFolders }) => writesFolders);
  const types = rules?.rules.map(({ type }) => type) ?? [];
  const format = target.format ?? impliedFormat(possible, types, checkpoint) ?? (possible[0] as OutputFormat);
  checkSettingsAreRead(target, [format]);
  return format;
}

/** A JavaScript program may give a destination that is no string, which `destinationAt` refuses afterwards. */
function isNamedAs({ suffix }: Output, destination: string): boolean {
  return String(destination).toLowerCase().endsWith(suffix);
}

/** The formats that agree with everything in the request. */
function formatsFor(
  destination: string,
  { to, type, fit, splitExperts, doubleQuant }: ConversionSettings,
): OutputFormat[] {
  const asked = to === undefined ? [] : [formatNamed(to, OUTPUT_FORMATS)];
  const all: [cause: string, allowed: readonly OutputFormat[]][] = [
    [`--to ${asked[0]?.name}`, asked],
    [`--type ${type}`, formatsWhere(({ ownsType }) => ownsType(type ?? ''))],
    ['--fit', fit === undefined ? [] : FIT_FORMATS],
    ['--split-experts', splitExperts ? formatsReading('splitExperts') : []],
    ['--no-double-quant', doubleQuant === false ? formatsReading('doubleQuant') : []],
    [`the name ${destination}`, formatsWhere((output) => isNamedAs(output, destination))],
  ];
  const demands = all.filter(([, allowed]) => allowed.length > 0);
  const possible = OUTPUT_FORMATS.filter((format) => demands.every(([, allowed]) => allowed.includes(format)));
  if (possible.length > 0) return possible;
  const meanings = demands.map(([cause, allowed]) => `${cause} means ${capitalNames(allowed)}`);
  throw usage(`These disagree: ${listSome(meanings)}. Change one of them.`);
}

function checkFit({ fit, type, tensorTypeFile }: ConversionSettings, format: Format | undefined): void {
  if (fit === undefined) return;
  if (!(Number.isFinite(fit) && fit > 0)) throw usage(`--fit must be a number of bytes above zero, not ${fit}.`);
  if ((type ?? tensorTypeFile) !== undefined) {
    throw usage('--fit chooses the types, so it takes no --type or --tensor-type-file. Pin tensors with --recipe.');
  }
  if (!format) throw usage('--fit writes GGUF or MLX. Name a .gguf file, or pass --to mlx.');
}

export function checkShardBytes(maxShardSize: number): void {
  if (!(maxShardSize >= 1)) throw usage(`--max-shard-size must be above zero, not ${maxShardSize}.`);
}

function checkShardSize({ maxShardSize }: ConversionSettings, { kind, location }: Destination, output: Output): void {
  if (maxShardSize === undefined) return;
  checkShardBytes(maxShardSize);
  if (output.writesFolders && kind === 'file') {
    throw usage(`--max-shard-size needs a folder for safetensors, and ${location} is one file.`);
  }
}

/** The settings that do not choose the format themselves, each with its flag. */
const FORMAT_FLAGS = new Map<FormatSetting, string>([
  ['imatrix', '--imatrix'],
  ['refine', '--refine'],
  ['tensorTypeFile', '--tensor-type-file'],
  ['preTokenizer', '--pre-tokenizer'],
  ['name', '--name'],
]);

/** `possible` are the formats that the output may still turn out to have. */
function checkSettingsAreRead(settings: ConversionSettings, possible: readonly OutputFormat[]): void {
  for (const [setting, flag] of FORMAT_FLAGS) {
    const readers = formatsReading(setting);
    const isGiven = (settings[setting] ?? false) !== false;
    if (!isGiven || readers.some((format) => possible.includes(format))) continue;
    throw usage(`${flag} applies only to ${capitalNames(readers)} output.`);
  }
  if (possible.length === 1) possible[0]?.output.checkSettings?.(settings);
  if (settings.recipe !== undefined && settings.tensorTypeFile !== undefined) {
    throw usage('--recipe and --tensor-type-file read rules in different ways. Give only one.');
  }
}

/** `--vision` chooses the format where the rest of the request leaves that open. */
function formatsForVision(possible: readonly OutputFormat[]): OutputFormat[] {
  const formats = formatsReading('vision').filter((format) => possible.includes(format));
  if (formats.length > 0) return formats;
  const instead =
    'For GGUF, name a file for the projector with --mmproj. A folder for transformers keeps its tower anyway.';
  throw usage(`--vision applies only to MLX output. ${instead}`);
}

/** Refuses all that can be refused without the source. */
export function resolveTarget(location: string, settings: ConversionSettings): Target {
  const { type } = settings;
  const parsedType = parseType(type ?? '');
  const preset = type === undefined || parsedType ? undefined : presetNamed(type);
  const possible = formatsFor(location, settings);
  const [first, ...others] = settings.vision ? formatsForVision(possible) : possible;
  const format = others.length === 0 ? first : undefined;
  checkFit(settings, format);
  const { output } = first as OutputFormat;
  const isFile = !output.writesFolders || isNamedAs(output, location);
  const destination = destinationAt(location, isFile ? 'file' : 'folder');
  checkShardSize(settings, destination, output);
  checkSettingsAreRead(settings, format ? [format] : possible.filter((each) => each.output.writesFolders));
  return { ...settings, format, preset, parsedType, destination };
}

/** Where a GGUF is asked for in a destination that ends in a slash, the file in it. Otherwise the destination itself. */
export function namedDestination(source: string, destination: string, settings: ConversionSettings): string {
  if (typeof destination !== 'string' || !/[\\/]$/.test(destination)) return destination;
  const {
    destination: { kind },
    preset,
  } = resolveTarget(destination, settings);
  return kind === 'file' ? ggufWithin(destination, source, preset?.name) : destination;
}

/** Suffixes of model files that are never written. */
const OTHER_FORMAT = /\.(pt|pth|bin|ckpt|onnx|npz|h5|ggml|tflite)$/i;
/** A type as a word of a name: `Q4_K_M`, `IQ4_XS`, `bf16`, `4bit`, `nf4`. */
const TYPE_WORD =
  /(?<![a-z\d])(?:[it]?q\d(?:_[a-z\d]{1,3}(?![a-z\d])){1,2}|mxfp4(?:_moe)?|b?fp?16|fp?32|\d-?bits?|nf4)(?![a-z\d])/gi;

const warning = (message: string): Warning[] => [{ code: 'destination-name', message }];

/** Warns where a destination is named like something other than what is written there. */
export function nameWarnings({ kind, location }: Destination): Warning[] {
  const name = path.basename(location);
  if (kind === 'folder' && OTHER_FORMAT.test(location)) {
    return warning(`${name} will be a folder of safetensors. For one file, end its name in .safetensors or .gguf.`);
  }
  if (kind === 'file' && OTHER_FORMAT.test(location)) return warning(`${name} will be a GGUF, whatever its suffix.`);
  return [];
}

/** What was asked for. */
type Request = Partial<Target> & Pick<Target, 'destination'> & { readonly format: OutputFormat };

const isPlainFloat = ({ dtype }: PlannedTensor): boolean => ['F32', 'F16', 'BF16', 'F64'].includes(dtype);

/** Each of these gives the `--type` that the word stands for, unless the output is of that type. */
function unmetPreset(word: string, { preset }: Request, matrices: readonly PlannedTensor[]): string | undefined {
  const spelled = word.replace(/^(B?)FP(?=\d)/, '$1F').replace(/^MXFP4$/, 'MXFP4_MOE');
  // Publishers' own mixes, such as Q4_K_XL, are named after a base type.
  const named = findPreset(spelled) ?? findPreset(spelled.replace(/_[^_]+$/, ''));
  if (!named) return undefined;
  const holdsBase = matrices.some(({ dtype, shape }) => dtype === typeThatFits(named.base, rowLength(shape)));
  // Q4_K_L and its kin may also be made from their base, with flags or rules.
  const isExact = named.name === spelled && !named.tables;
  const isOtherMix = preset !== undefined && preset !== named && preset.base === named.base && isExact;
  const isMet = preset === named || preset?.base === named.base || (holdsBase && !preset);
  return isMet && !isOtherMix ? undefined : named.name.toLowerCase();
}

function unmetWidth(word: string, request: Request, matrices: readonly PlannedTensor[]): string | undefined {
  const { format, parsedType } = request;
  const bits = Number(/\d/.exec(word)?.[0]);
  const askedBits = parsedType?.bits;
  if (askedBits === undefined ? !matrices.every(isPlainFloat) : askedBits === bits) return undefined;
  if (format.output.typeOfWidth) return format.output.typeOfWidth(bits);
  if (word === 'NF4' || (bits === 4 && /bnb/i.test(path.basename(request.destination.location)))) return 'bnb-nf4';
  return parseType(`mlx-${bits}bit`)?.name;
}

/** Warns where the last type in a destination's name is not what it will hold. Earlier ones are often the source's. */
export function typeNameWarnings(request: Request, { files }: Plan): Warning[] {
  const { destination, format, type } = request;
  const name = path.basename(destination.location);
  const word = name.match(TYPE_WORD)?.at(-1)?.toUpperCase();
  const matrices = files.flatMap(({ tensors }) => tensors).filter(({ shape }) => shape.length > 1);
  if (word === undefined || matrices.length === 0) return [];
  const meant = (/BIT|NF4/.test(word) ? unmetWidth : unmetPreset)(word, request, matrices);
  if (meant === undefined) return [];
  const kept = matrices.every(isPlainFloat) ? matrices.reduce((a, b) => (b.bytes > a.bytes ? b : a)).dtype : undefined;
  const found =
    type === undefined ? `no type was asked for, so it will be ${kept ?? 'of other types'}` : `it will be ${type}`;
  const needsGguf = !format.output.ownsType(meant) && encodingOf(findPreset(meant)?.base ?? 'F32').kind === 'quantized';
  const remedy = `Pass --type ${meant}${needsGguf ? ' and end the name in .gguf' : ''}, or choose another name.`;
  return warning(`${name} is named as ${word}, but ${found}. ${remedy}`);
}
