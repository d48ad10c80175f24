// Sets and deletes keys of a GGUF's metadata, and warns of values that a reader may refuse.
import { definitionOf } from '../../containers/gguf/defined-keys.js';
import {
  ALIGNMENT_KEY,
  type GgufMetadata,
  type GgufValue,
  metadataString,
  parseValue,
  SCALAR_TYPES,
  type ScalarType,
  typeName,
  type WritableType,
} from '../../containers/gguf/values.js';
import { isSplitKey } from '../../containers/gguf/write.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { nearest, segmentRuns } from '../../text/nearest.js';

interface Setting {
  readonly set: string;
  /** Such as `uint32` or `string[]`. By default a key keeps its type, and a new one gets that which GGUF defines. */
  readonly type?: string;
}

/** A value is text as it would be typed, with an array as a JSON list. */
export type MetadataChange =
  (Setting & { readonly value: string }) | (Setting & { readonly fromFile: string }) | { readonly delete: string };

/** Refuses a key that describes the file itself, not the model. */
function checkEditable(key: string): void {
  if (key === '') throw new WeightsmithError('usage', 'A metadata key cannot be empty.');
  if (key === ALIGNMENT_KEY || isSplitKey(key)) {
    throw new WeightsmithError('usage', `${key} describes the layout of the file, and cannot be changed by hand.`);
  }
}

export function requireKey(metadata: GgufMetadata, key: string): GgufValue {
  const value = metadata.get(key);
  if (value) return value;
  const closest = nearest(key, [...metadata.keys()], segmentRuns);
  const hint = closest === undefined ? '' : ` The nearest is ${closest}.`;
  throw new WeightsmithError('not-found', `There is no metadata key ${key}.${hint}`);
}

function writableType(name: string, key: string): WritableType {
  const type = name.toLowerCase();
  if (SCALAR_TYPES.includes(type.replace(/\[\]$/, ''))) return type as WritableType;
  const remedy = `--type takes ${SCALAR_TYPES.join(', ')}, or one of them with [].`;
  throw new WeightsmithError('usage', `${key} cannot be set as ${name}. ${remedy}`);
}

function guessType(text: string): WritableType {
  if (/^(true|false)$/i.test(text)) return 'bool';
  if (/^\d+$/.test(text)) return 'uint32';
  if (/^-\d+$/.test(text)) return 'int32';
  return /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(text) ? 'float32' : 'string';
}

function typeOfNewKey(key: string, text: string): WritableType {
  const types = definitionOf(key)?.types ?? [];
  const isList = text.trimStart().startsWith('[');
  return types.find((type) => type.endsWith('[]') === isList) ?? types[0] ?? guessType(text);
}

/** `general.languages en` means a list of one. Elsewhere, as in a vocabulary, a bare word is a mistake. */
function asTyped(key: string, type: WritableType, text: string): string {
  const isOneItem = key.startsWith('general.') && type === 'string[]' && !text.trimStart().startsWith('[');
  return isOneItem ? JSON.stringify([text]) : text;
}

/** A key that nothing reads is most likely misspelt. */
function newKeyWarnings(key: string, type: string, metadata: GgufMetadata): Warning[] {
  const definition = definitionOf(key);
  const added = `${key} is a new key, added as ${type}.`;
  if (!definition) return [{ code: 'new-key', message: `${added} --type chooses another type.` }];
  const own = metadataString(metadata, 'general.architecture');
  const isForeign = own !== undefined && (definition.architecture ?? own) !== own;
  return warningIf(
    isForeign,
    'new-key',
    `${added} llama.cpp will not read it, as this model's keys begin with "${own}.".`,
  );
}

/** Warns of values that are not the kind of thing that GGUF defines for their keys. Files differ in the widths of numbers. */
export function keyTypeWarnings(written: GgufMetadata): Warning[] {
  const kindOf = (type: string): string => type.replace(/^u|\d+/g, '');
  return [...written].flatMap(([key, value]) => {
    const type = typeName(value);
    const defined = definitionOf(key)?.types;
    if (!defined || defined.some((each) => kindOf(each) === kindOf(type))) return [];
    const found = `${key} will be ${type}, but GGUF defines it as ${defined.join(' or ')}, and a reader may refuse any other type.`;
    const remedy = `\`weightsmith meta FILE set ${key} VALUE --type '${defined[0]}'\` mends it.`;
    return [{ code: 'key-type', message: `${found} ${remedy}` }];
  });
}

/** What editing needs of its job. */
interface EditingJob {
  readonly inputs: { text(file: string): Promise<{ text: string }> };
  readonly warnings: { add(warnings: readonly Warning[]): void };
}

/** Keys keep their places, and new ones come last. */
export async function applyChanges(
  original: GgufMetadata,
  changes: readonly MetadataChange[],
  { inputs, warnings }: EditingJob,
): Promise<GgufMetadata> {
  const metadata = new Map(original);
  for (const change of changes) {
    const key = 'delete' in change ? change.delete : change.set;
    checkEditable(key);
    if ('delete' in change) {
      requireKey(metadata, key);
      metadata.delete(key);
      continue;
    }
    const text = 'value' in change ? change.value : (await inputs.text(change.fromFile)).text.replaceAll('\r\n', '\n');
    const existing = metadata.get(key);
    const type = writableType(change.type ?? (existing ? typeName(existing) : typeOfNewKey(key, text)), key);
    const value = parseValue(type, asTyped(key, type, text), key);
    if (!existing && change.type === undefined) warnings.add(newKeyWarnings(key, type, metadata));
    warnings.add(keyTypeWarnings(new Map([[key, value]])));
    metadata.set(key, value);
  }
  return metadata;
}

const OVERRIDE_TYPES: Readonly<Record<string, ScalarType>> = {
  int: 'uint32',
  float: 'float32',
  bool: 'bool',
  str: 'string',
};

/** Reads llama-quantize's `KEY=TYPE:VALUE`. */
export function parseOverrides(texts: readonly string[]): GgufMetadata {
  const overrides: GgufMetadata = new Map();
  for (const text of texts) {
    const [, key = '', tag = '', value = ''] = /^([^=]*)=(int|float|bool|str):(.*)$/s.exec(text) ?? [];
    const type = OVERRIDE_TYPES[tag];
    const expected = 'KEY=TYPE:VALUE, with the type int, float, bool or str';
    if (!type) throw new WeightsmithError('usage', `--override-kv takes ${expected}, not "${text}".`);
    checkEditable(key);
    overrides.delete(key);
    overrides.set(key, parseValue(type, value, key));
  }
  return overrides;
}
