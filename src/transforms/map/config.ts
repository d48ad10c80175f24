// A quantized model's config.json names modules. These names follow their weights through a map.
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { groupBy } from '../../group-by.js';
import { QUANT_METHODS } from '../../quant/index.js';
import { encodingOf } from '../../tensor/encoding.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { parseJsonObject } from '../../text/json.js';
import { formatDocument, type JsonDocument, Literal, parseDocument, sectionOf } from '../../text/json-document.js';
import { listSome } from '../../text/phrases.js';
import type { Mapped } from './apply.js';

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
export function followedConfig(
  { config, configText }: HfCheckpoint,
  mapped: Mapped,
): Pick<HfCheckpoint, 'config' | 'configText' | 'warnings'> {
  if (!(config instanceof Config) || configText === undefined) return { config, configText, warnings: [] };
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
  if (after === before) return { config, configText, warnings };
  const values = parseJsonObject(Buffer.from(after), config.location);
  return { config: new Config(values, config.location), configText: `${after}\n`, warnings };
}
