// Compares two tokenizers in their GGUF form.
import { locationOf } from '../../checkpoint/checkpoint.js';
import { jsonValue } from '../../containers/gguf/describe-value.js';
import { arrayHead, type GgufMetadata, type GgufValue } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { Config, textConfig } from '../../models/config.js';
import { readTokenizerFiles } from '../../models/tokenizers/files.js';
import { readGgufTokenizer } from '../../models/tokenizers/index.js';
import type { WarningLog } from '../job.js';
import { firstOutOfOrder, SCORES } from './scores.js';
import type { SettingDifference } from './settings.js';
import type { Compared } from './tables.js';

const TOKENS = 'tokenizer.ggml.tokens';
const PRE_TOKENIZER = 'tokenizer.ggml.pre';
/** The others have defaults, which writers may spell out or not. */
const NEEDED = /\.(tokens|merges|eos_token_id|chat_template)$/;
const VOCABULARY_FILES = ['tokenizer.json', 'tokenizer.model', 'vocab.json'];
/** Stands for any pre-tokenizer that llama.cpp has no name for. */
const UNNAMED = 'default';

async function hasTokenizer({ checkpoint }: Compared): Promise<boolean> {
  if (checkpoint.dialect === 'gguf') return checkpoint.metadata.has(TOKENS);
  return (await Promise.all(VOCABULARY_FILES.map((name) => checkpoint.folder.open(name)))).some(Boolean);
}

async function haveSameFiles(a: Compared, b: Compared): Promise<boolean> {
  if (a.checkpoint.dialect === 'gguf' || b.checkpoint.dialect === 'gguf') return false;
  const [filesA, filesB] = [
    await readTokenizerFiles(a.checkpoint.folder),
    await readTokenizerFiles(b.checkpoint.folder),
  ];
  const isInB = (name: string, bytes: Uint8Array): boolean =>
    Buffer.compare(bytes, filesB.get(name)?.bytes ?? new Uint8Array()) === 0;
  return filesA.size === filesB.size && [...filesA].every(([name, { bytes }]) => isInB(name, bytes));
}

async function inGgufForm(
  { checkpoint, model }: Compared,
  warnings: WarningLog,
  signal: AbortSignal | undefined,
): Promise<GgufMetadata> {
  if (checkpoint.dialect === 'gguf')
    return new Map([...checkpoint.metadata].filter(([key]) => key.startsWith('tokenizer.')));
  const written = checkpoint.config instanceof Config ? checkpoint.config : new Config({}, locationOf(checkpoint));
  const config = model?.config ?? textConfig(written);
  const request = {
    rows: config.size('vocab_size'),
    config: config.values,
    unusedTokens: model?.architecture.unusedTokens,
    mayStrip: model?.architecture.strippingLabel !== undefined,
  };
  try {
    return (await readGgufTokenizer(checkpoint.folder, request, signal)).metadata;
  } catch (error) {
    if (!(error instanceof WeightsmithError && error.code === 'unknown-pre-tokenizer')) throw error;
    const message = `The pre-tokenizer of ${checkpoint.folder.location} is not compared, since llama.cpp has no name for it.`;
    warnings.add([{ code: 'not-compared', message }]);
    const { metadata } = await readGgufTokenizer(checkpoint.folder, { ...request, preTokenizer: UNNAMED }, signal);
    metadata.delete(PRE_TOKENIZER);
    return metadata;
  }
}

/** A long list is shown by its length alone. */
function shown(value: GgufValue | undefined): unknown {
  if (!value) return null;
  return value.type === 'array' ? arrayHead(value.bytes) : jsonValue(value);
}

/** Of two lists, the first entries that differ. */
function differenceAt(key: string, a: GgufValue | undefined, b: GgufValue | undefined): SettingDifference[] {
  if (!a || !b) return [{ key, a: shown(a), b: shown(b), matters: NEEDED.test(key) }];
  if (Buffer.compare(a.bytes, b.bytes) === 0) return [];
  const [valueA, valueB] = [jsonValue(a), jsonValue(b)];
  if (!Array.isArray(valueA) || !Array.isArray(valueB))
    return valueA === valueB ? [] : [{ key, a: valueA, b: valueB, matters: true }];
  const longer = valueA.length < valueB.length ? valueB : valueA;
  const index = longer.findIndex((_, each) => valueA[each] !== valueB[each]);
  return index < 0
    ? []
    : [{ key: `${key}[${index}]`, a: valueA[index] ?? null, b: valueB[index] ?? null, matters: true }];
}

function scoreDifferences(a: GgufMetadata, b: GgufMetadata): SettingDifference[] {
  const token = firstOutOfOrder(a, b);
  return token ? [{ key: `${SCORES}[${token.id}]`, a: token.a, b: token.b, matters: true }] : [];
}

/** Null unless both have a tokenizer that can be read. */
export async function compareTokenizers(
  a: Compared,
  b: Compared,
  warnings: WarningLog,
  signal: AbortSignal | undefined,
): Promise<SettingDifference[] | null> {
  if (!(await hasTokenizer(a)) || !(await hasTokenizer(b))) return null;
  try {
    if (await haveSameFiles(a, b)) return [];
    const [formA, formB] = [await inGgufForm(a, warnings, signal), await inGgufForm(b, warnings, signal)];
    const keys = new Set([...formA.keys(), ...formB.keys()]);
    return [...keys].flatMap((key) => {
      const differences = differenceAt(key, formA.get(key), formB.get(key));
      return key === SCORES && differences[0]?.matters ? scoreDifferences(formA, formB) : differences;
    });
  } catch (error) {
    if (!(error instanceof WeightsmithError && error.exitCode === 2)) throw error;
    warnings.add([{ code: 'not-compared', message: `The tokenizers are not compared. ${error.message}` }]);
    return null;
  }
}
