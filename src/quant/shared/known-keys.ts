// Warns of settings that a method's libraries are not known to write, since they may change what the weights mean.
import type { Warning } from '../../errors.js';
import type { Config } from '../../text/config.js';
import { isJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';

/** Any value, one of some words, or an object with keys of its own. */
type Known = 'any' | readonly string[] | KnownKeys;

export interface KnownKeys {
  readonly [key: string]: Known;
}

/** Stands for every key whose value is an object or a flag: the names of modules and groups. */
export const EACH = '*';

/** Keys that a decoder reads and checks itself, or that only tell how the codes were chosen or are run. */
export const anyValue = (...lines: string[]): KnownKeys =>
  Object.fromEntries(lines.flatMap((line) => line.split(' ')).map((key) => [key, 'any']));

/** Which modules are quantized shows in the tensors. */
const COMMON = anyValue(
  'quant_method modules_to_not_convert modules_to_convert ignored_layers ignore exclude_modules',
  'dequantize transformers_version',
);

/** Writers spell an option that is off as null, or leave it empty. */
export function isUnset(value: unknown): boolean {
  if (value === null || value === undefined || value === '') return true;
  return typeof value === 'object' && Object.values(value).every(isUnset);
}

function unknownIn(value: unknown, known: Known | undefined, path: string): string[] {
  if (known === 'any' || isUnset(value)) return [];
  if (known === undefined) return [path];
  const shown = `${path} = ${JSON.stringify(value).slice(0, 80)}`;
  if (Array.isArray(known)) return known.includes(String(value).toLowerCase()) ? [] : [shown];
  if (!isJsonObject(value)) return typeof value === 'boolean' ? [] : [shown];
  const keys = known as KnownKeys;
  return Object.entries(value).flatMap(([key, inner]) => {
    const namesModule = isJsonObject(inner) || (typeof inner === 'boolean' && /\.|^(lm_head|wte|wpe)$/.test(key));
    const rule = Object.hasOwn(keys, key) ? keys[key] : namesModule ? keys[EACH] : undefined;
    return unknownIn(inner, rule, path === '' ? key : `${path}.${key}`);
  });
}

export function unknownKeyWarnings(method: string, known: KnownKeys, settings: Config): Warning[] {
  const unknown = unknownIn(settings.values, { ...COMMON, ...known }, '');
  if (unknown.length === 0) return [];
  const found = `${settings.location} has ${listSome(unknown, 20)}, which is not known for ${method}`;
  const risk = 'The weights are read without it, so their values are wrong if it changes how they are stored';
  return [
    { code: 'unknown-quantization-key', message: `${found}. ${risk}. Check the output, or use the float model.` },
  ];
}
