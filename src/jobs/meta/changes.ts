import { typeName } from '../../containers/gguf/describe-value.js';
import { parseValue, SCALAR_TYPES, type WritableType } from '../../containers/gguf/parse-value.js';
import type { GgufMetadata } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { checkEditable } from '../gguf/overrides.js';
import type { ExtraInputs } from '../inputs.js';
import type { WarningLog } from '../job.js';
import { requireKey } from './read.js';

interface Setting {
  readonly set: string;
  /** Such as `uint32` or `string[]`. By default the key keeps its type. */
  readonly type?: string;
}

/** A value is text as it would be typed, with an array as a JSON list. */
export type MetadataChange =
  (Setting & { readonly value: string }) | (Setting & { readonly fromFile: string }) | { readonly delete: string };

function writableType(name: string, key: string): WritableType {
  const type = name.toLowerCase();
  if (SCALAR_TYPES.includes(type.replace(/\[\]$/, ''))) return type as WritableType;
  throw new WeightsmithError(
    'usage',
    `${key} cannot be set as ${name}. --type takes ${SCALAR_TYPES.join(', ')}, or one of them with [].`,
  );
}

function guessType(text: string): WritableType {
  if (/^(true|false)$/i.test(text)) return 'bool';
  if (/^\d+$/.test(text)) return 'uint32';
  if (/^-\d+$/.test(text)) return 'int32';
  return /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(text) ? 'float32' : 'string';
}

/** Keys keep their places, and new ones come last. */
export async function applyChanges(
  original: GgufMetadata,
  changes: readonly MetadataChange[],
  inputs: ExtraInputs,
  warnings: WarningLog,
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
    const type = writableType(change.type ?? (existing ? typeName(existing) : guessType(text)), key);
    if (!existing && change.type === undefined) {
      warnings.add([
        { code: 'new-key', message: `${key} is a new key, added as ${type}. --type chooses another type.` },
      ]);
    }
    metadata.set(key, parseValue(type, text, key));
  }
  return metadata;
}
