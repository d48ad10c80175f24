import type { GgufMetadata, ScalarType } from '../../containers/gguf/values.js';
import { ALIGNMENT_KEY, parseValue } from '../../containers/gguf/values.js';
import { isSplitKey } from '../../containers/gguf/write.js';
import { WeightsmithError } from '../../errors.js';

const OVERRIDE_TYPES: Readonly<Record<string, ScalarType>> = {
  int: 'uint32',
  float: 'float32',
  bool: 'bool',
  str: 'string',
};

/** Refuses a key that describes the file itself, not the model. */
export function checkEditable(key: string): void {
  if (key === '') throw new WeightsmithError('usage', 'A metadata key cannot be empty.');
  if (key === ALIGNMENT_KEY || isSplitKey(key)) {
    throw new WeightsmithError('usage', `${key} describes the layout of the file, and cannot be changed by hand.`);
  }
}

/** Reads llama-quantize's `KEY=TYPE:VALUE`. */
export function parseOverrides(texts: readonly string[]): GgufMetadata {
  const overrides: GgufMetadata = new Map();
  for (const text of texts) {
    const [, key = '', tag = '', value = ''] = /^([^=]*)=(int|float|bool|str):(.*)$/s.exec(text) ?? [];
    const type = OVERRIDE_TYPES[tag];
    if (!type)
      throw new WeightsmithError(
        'usage',
        `--override-kv takes KEY=TYPE:VALUE, with the type int, float, bool or str, not "${text}".`,
      );
    checkEditable(key);
    overrides.delete(key);
    overrides.set(key, parseValue(type, value, key));
  }
  return overrides;
}
