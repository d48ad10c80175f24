// Makes a map's result into a checkpoint, which every planner takes like any other.
import type { Checkpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { QUANT_METHODS } from '../../quant/index.js';
import { subtensorsOf } from '../../tensor/draft.js';
import { byteLength, encodingOf, valueCount } from '../../tensor/encoding.js';
import { rounded } from '../../tensor/rearrange.js';
import type { Weight } from '../../tensor/weight.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { parseJsonObject } from '../../text/json.js';
import { formatDocument, type JsonDocument, Literal, parseDocument, sectionOf } from '../../text/json-document.js';
import { describeTensors, listSome } from '../../text/phrases.js';
import type { Mapped } from './apply.js';
import type { MappedTensor } from './steps.js';

// A quantized model's config.json names modules. These names follow their weights through a map.

const MODULE_LISTS = new Set([
  ...[...QUANT_METHODS.values()].flatMap(({ floatModulesKey }) => floatModulesKey ?? []),
  'ignored_layers',
]);
/** GPTQ's, which hold patterns or names within a layer. */
const UNFOLLOWED_KEYS = ['dynamic', 'modules_in_block_to_quantize'];
/** Transformers leaves it unquantized, unless it is given a list. */
const USUAL_HEAD = 'lm_head';

/** What became of one module. */
interface Move {
  readonly from: string;
  /** Undefined if it was dropped. */
  readonly to?: string;
  readonly wasQuantized?: boolean;
  readonly isFloat?: boolean;
}

const moduleOf = (name: string): string => name.replace(/\.[^.]*$/, '');
const textOf = (value: unknown): unknown => (value instanceof Literal ? JSON.parse(value.text) : value);

function movesOf({ tensors, dropped }: Mapped): Move[] {
  const kept = tensors.flatMap(({ name, view, sources }) =>
    sources.map((source) => ({
      from: moduleOf(source.name),
      to: moduleOf(name),
      wasQuantized: encodingOf(source.dtype).kind === 'quantized',
      isFloat: encodingOf(view.dtype).kind === 'float',
    })),
  );
  return [...kept, ...dropped.flatMap(({ tensor }) => tensor.sources.map(({ name }) => ({ from: moduleOf(name) })))];
}

/** An entry is a module's name, or its start or its end. It stays if it still is, for all the modules that it named. */
function followEntry(entry: string, moves: readonly Move[]): string[] {
  const bare = entry.replace(/\$$/, '');
  const named = moves.filter(({ from }) => `.${from}.`.includes(`.${bare}.`));
  if (named.length === 0) return [entry];
  return named.flatMap(({ from, to }) => {
    if (to === undefined) return [];
    if (to === from || `${to}.`.startsWith(`${bare}.`) || (from !== bare && to.endsWith(`.${bare}`))) return [entry];
    const isOnlyPrefixed = to.endsWith(from) && from.startsWith(bare);
    return [isOnlyPrefixed ? to.slice(0, -from.length) + entry : to + entry.slice(bare.length)];
  });
}

/** MLX keeps a module's own settings under its name. */
function followKeys(section: JsonDocument, moves: readonly Move[]): void {
  const byOldName = groupBy(moves, ({ from }) => from);
  const entries = [...section].flatMap(([key, value]): [string, unknown][] => {
    const isModule = value instanceof Map || typeof textOf(value) === 'boolean';
    const own = (isModule && byOldName.get(key)) || [{ to: key }];
    return own.flatMap(({ to }) => (to === undefined ? [] : [[to, value]]));
  });
  section.clear();
  for (const [key, value] of entries) section.set(key, value);
}

/** Edits one section, and gives what in it could not be kept true. */
function followSection(section: JsonDocument, moves: readonly Move[]): string[] {
  const method = textOf(section.get('quant_method'));
  if (method === undefined) followKeys(section, moves);
  const patterns: string[] = UNFOLLOWED_KEYS.filter((key) => textOf(section.get(key)));
  for (const key of MODULE_LISTS) {
    const list = section.get(key);
    const entries = Array.isArray(list) ? list.map(textOf) : undefined;
    if (!entries?.every((entry) => typeof entry === 'string')) continue;
    if (entries.some((entry) => /[*+?\\[(|:]/.test(entry))) patterns.push(key);
    section.set(key, [...new Set(entries.flatMap((entry) => followEntry(entry, moves)))]);
  }
  const stale = moves.some(({ from, to = from }) => to !== from) ? patterns.map((key) => `the patterns in ${key}`) : [];
  const decoded = moves.filter(({ wasQuantized, isFloat }) => wasQuantized && isFloat).map(({ to }) => to);
  if (decoded.length === 0 || method === undefined) return stale;
  const key = QUANT_METHODS.get(String(method).toLowerCase())?.floatModulesKey;
  if (key === undefined) return [...stale, `that ${decoded[0]} is no longer quantized`];
  const listed = section.get(key);
  section.set(key, [...new Set([...(Array.isArray(listed) ? listed : followEntry(USUAL_HEAD, moves)), ...decoded])]);
  return stale;
}

/** The config for the mapped weights. Its text changes only if something in it does. */
function followedConfig(
  { config, configText }: Checkpoint,
  mapped: Mapped,
): Partial<Pick<HfCheckpoint, 'config' | 'configText' | 'warnings'>> {
  if (!(config instanceof Config) || configText === undefined) return {};
  const document = parseDocument(configText, config.location);
  const before = formatDocument(document, { indent: 2 });
  const sections = [document, sectionOf(document, 'text_config')]
    .flatMap((outer) => [sectionOf(outer, 'quantization'), sectionOf(outer, 'quantization_config')])
    .filter((section) => section !== undefined);
  const moves = movesOf(mapped);
  const stale = [...new Set(sections.flatMap((section) => followSection(section, moves)))];
  const message = `The quantization settings of ${CONFIG_NAME} may not fit the mapped tensors. Check by hand: ${listSome(stale)}.`;
  const warnings = stale.length > 0 ? [{ code: 'stale-config', message }] : [];
  const after = formatDocument(document, { indent: 2 });
  if (after === before) return { warnings };
  const values = parseJsonObject(Buffer.from(after), config.location);
  return { config: new Config(values, config.location), configText: `${after}\n`, warnings };
}

// The weights.

const stemOf = (name: string): string => name.replace(/weight$/, '');

/** The names under which it would be stored. Those of a quantized weight's subtensors are made from its own. */
function storedNames({ name, view, sources: [source], depth, namedBy }: MappedTensor): string[] {
  const prequantized = depth === 0 ? source.subtensors : undefined;
  if (!prequantized && !encodingOf(view.dtype).subtensors) return [name];
  if (namedBy && source.name.endsWith('.weight') && !name.endsWith('.weight')) {
    throw namedBy.fault(`${source.name} is quantized, so its new name must end in .weight, and ${name} does not.`);
  }
  if (!prequantized) return subtensorsOf({ name, ...view }).map((subtensor) => subtensor.name);
  return prequantized.map((subtensor) => stemOf(name) + subtensor.name.slice(stemOf(source.name).length));
}

function checkNames(tensors: readonly MappedTensor[]): void {
  const owners = new Map<string, MappedTensor>();
  for (const tensor of tensors) {
    for (const name of new Set([tensor.name, ...storedNames(tensor)])) {
      const rival = owners.get(name);
      const step = tensor.namedBy ?? rival?.namedBy;
      if (rival && step) {
        const found = `${rival.sources[0].name} and ${tensor.sources[0].name} are both mapped to ${name}.`;
        throw step.fault(`${found} Keep what tells them apart in the new name, or drop one.`);
      }
      owners.set(name, tensor);
    }
  }
}

/** No file can hold values that are decoded but have no type yet. The planners settle that only for the hf dialect. */
function settled(tensor: MappedTensor): MappedTensor {
  const { name, view } = tensor;
  const { loadedAs, floatType = 'F32' } = encodingOf(view.dtype);
  if (!loadedAs || tensor.depth === 0) return tensor;
  const overflow = `Tensor ${name} has a value beyond ${floatType}. Cast it to f32 in the map.`;
  return { ...tensor, view: rounded(view, floatType, overflow) };
}

/** The same, with a type for each tensor that a step had to decode, and a warning of what may surprise. */
export function completed(checkpoint: Checkpoint, mapped: Mapped): Mapped {
  const warnings: Warning[] = [...mapped.warnings];
  const tensors = checkpoint.dialect === 'hf' ? mapped.tensors : mapped.tensors.map(settled);
  const decoded = tensors.filter((tensor, index) => tensor !== mapped.tensors[index]);
  if (decoded.length > 0) {
    const message = `The map moves values between blocks, so ${describeTensors(decoded)} will be decoded. Quantizing them again adds to their error.`;
    warnings.push({ code: 'dequantized', message });
  }
  const sign = quantizationSign(checkpoint);
  if (sign) {
    const message = `This model is quantized in a way that is not decoded (${sign}). So the map takes each part of a weight for a tensor of its own, and must treat them alike.`;
    warnings.push({ code: 'ungrouped-parts', message });
  }
  return { ...mapped, tensors, warnings };
}

function weightOf({ name, view: { dtype, shape, extents }, sources: [first], depth }: MappedTensor): Weight {
  if (depth === 0) return name === first.name ? first : { ...first, name, extents };
  const { source, offset } = first;
  return { name, dtype, shape, extents, source, offset, bytes: byteLength(dtype, valueCount(shape)) };
}

/** It refuses two tensors of one name. Its warnings are only those that arise here. */
export function mappedCheckpoint(checkpoint: Checkpoint, mapped: Mapped): Checkpoint {
  checkNames(mapped.tensors);
  const weights = new Map(mapped.tensors.map((tensor) => [tensor.name, weightOf(tensor)]));
  return { ...checkpoint, weights, warnings: [], ...followedConfig(checkpoint, mapped) } as Checkpoint;
}
