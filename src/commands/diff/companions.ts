// Compares the other files that a loader reads from two folders: pooling and further modules, processors and code.
import { createHash } from 'node:crypto';
import {
  differencesOf,
  type FlatSettings,
  flatSettings,
  parsedOrText,
  type SettingDifference,
} from '../../formats/shared/examine-settings.js';
import { readRange, readWhole, type Source } from '../../io/source.js';
import { isHarmlessKey } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject } from '../../text/json.js';
import { TEMPLATE_FOLDER } from '../../tokenizers/files.js';
import { type Compared, haveOneWriter } from './sides.js';

/** Without these the model's output changes, so neither side may lack one. So it is with a subfolder's files. */
const NEEDED = /^(modules|sentence_bert_config|config_sentence_transformers|hadamard_packing)\.json$|\//;
/** These go with a part that may be left out, such as a vision encoder, or stand in for tokenizer.json. */
const OPTIONAL = /processor_config\.json$|\.(py|tiktoken)$|^(vocab\.txt|spiece\.model)$/;
const DESCRIPTIVE = /\.md$/i;
const HASHED_AT_ONCE = 2 ** 22;
const LARGEST_CONFIG_BYTES = 2 ** 16;

async function digestOf(source: Source): Promise<string> {
  const hash = createHash('sha256');
  for (let offset = 0; offset < source.size; offset += HASHED_AT_ONCE) {
    hash.update(await readRange(source, offset, Math.min(HASHED_AT_ONCE, source.size - offset)));
  }
  return `SHA-256 ${hash.digest('hex').slice(0, 16)}`;
}

/** A config by its keys, code and lists as they read, and anything else by its hash. */
async function contentsOf(source: Source): Promise<FlatSettings> {
  const { name, size } = source;
  const isText = name.endsWith('.py') || (name.endsWith('.json') && size <= LARGEST_CONFIG_BYTES);
  const value = isText ? parsedOrText(decodeText(await readWhole(source))) : await digestOf(source);
  return isJsonObject(value) ? flatSettings(value, `${name}: `, isHarmlessKey) : new Map([[name, value]]);
}

function companionsAmong(sources: readonly Source[]): Map<string, Source> {
  const counts = (name: string): boolean =>
    (NEEDED.test(name) || OPTIONAL.test(name)) && !DESCRIPTIVE.test(name) && !name.startsWith(TEMPLATE_FOLDER);
  return new Map(sources.filter(({ name }) => counts(name)).map((source) => [source.name, source]));
}

export async function compareCompanions(a: Compared, b: Compared): Promise<SettingDifference[]> {
  if (!a.sideFiles || !b.sideFiles) return [];
  const [filesA, filesB] = [companionsAmong(await a.sideFiles.open()), companionsAmong(await b.sideFiles.open())];
  const differences: SettingDifference[] = [];
  for (const name of new Set([...filesA.keys(), ...filesB.keys()])) {
    const [inA, inB] = [filesA.get(name), filesB.get(name)];
    if (inA && inB) {
      // Another version spells out other defaults.
      const mayLack = (_: string, value: unknown): boolean => value === false || !haveOneWriter(a, b);
      differences.push(...differencesOf(await contentsOf(inA), await contentsOf(inB), mayLack));
    } else if (NEEDED.test(name)) {
      differences.push({ key: name, a: inA ? 'present' : null, b: inB ? 'present' : null, matters: true });
    }
  }
  return differences;
}
