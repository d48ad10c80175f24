// Compares two tokenizers in their GGUF form, and then in the steps that this form leaves out.
import {
  arrayHead,
  type GgufMetadata,
  type GgufValue,
  jsonValue,
  metadataString,
  plainValue,
  scalarValue,
} from '../../containers/gguf/values.js';
import { isRefusal, type Warning, type WeightsmithError } from '../../errors.js';
import { SUPPRESS_KEY } from '../../formats/gguf/generation.js';
import {
  differencesOf,
  type FlatSettings,
  flatSettings,
  type SettingDifference,
  sharedDifferences,
  type TokenizerSteps,
} from '../../formats/shared/examine.js';
import type { Job } from '../../run/job.js';
import type { JsonObject } from '../../text/json.js';
import type { TokenizerFiles } from '../../tokenizers/files.js';
import { preTokenizerNamed } from '../../tokenizers/pre-tokenizer.js';
import { STOP_ROLES, stopIds } from '../../tokenizers/special-tokens.js';
import { TOKEN_TYPE } from '../../tokenizers/vocabulary.js';
import { type Compared, isThroughGguf } from './pairing.js';

const SCORES = 'tokenizer.ggml.scores';

const PRE_TOKENIZER = 'tokenizer.ggml.pre';
/** The others have defaults, which writers may spell out or not. */
const NEEDED = /\.(tokens|merges|eos_token_id|precompiled_charsmap|chat_template(\..*)?)$/;
const MODEL = 'tokenizer.ggml.model';
const COMPARED_OTHERWISE = [SUPPRESS_KEY, ...STOP_ROLES.map((role) => `tokenizer.ggml.${role}_token_id`)];
/** llama.cpp treats the first two alike, and tokenizer.json has no way to call a token unused. */
const SAME_TYPES = new Map<unknown, number>([
  [TOKEN_TYPE.unknown, TOKEN_TYPE.control],
  [TOKEN_TYPE.unused, TOKEN_TYPE.normal],
]);

/** The steps that WordPiece and Unigram have keys for. */
const NORMALIZERS_IN_KEYS = new Map<unknown, readonly string[]>([
  ['bert', ['BertNormalizer', 'Lowercase', 'NFD', 'StripAccents']],
  ['t5', ['Precompiled', 'Replace', 'Strip']],
]);

function areSameFiles(filesA: TokenizerFiles, filesB: TokenizerFiles): boolean {
  const isInB = (name: string, bytes: Uint8Array): boolean =>
    Buffer.compare(bytes, filesB.get(name)?.bytes ?? new Uint8Array()) === 0;
  return filesA.size === filesB.size && [...filesA].every(([name, { bytes }]) => isInB(name, bytes));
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
  const plain = (item: unknown): unknown => (key.endsWith('.token_type') ? (SAME_TYPES.get(item) ?? item) : item);
  const index = longer.findIndex((_, each) => plain(valueA[each]) !== plain(valueB[each]));
  if (index < 0) return [];
  return [{ key: `${key}[${index}]`, a: valueA[index] ?? null, b: valueB[index] ?? null, matters: true }];
}

function listOf(metadata: GgufMetadata, key: string): readonly unknown[] {
  const value = metadata.get(key);
  const plain = value && plainValue(value);
  return Array.isArray(plain) ? plain : [];
}

/**
 * SentencePiece scores only rank merges. tokenizer.json keeps that order and not the numbers, so the difference is the
 * first token that B ranks above one that A ranks above it.
 */
function scoreDifferences(a: GgufMetadata, b: GgufMetadata): SettingDifference[] {
  const [scoresA, scoresB] = [listOf(a, SCORES), listOf(b, SCORES)];
  const types = listOf(a, 'tokenizer.ggml.token_type');
  const merged = listOf(a, 'tokenizer.ggml.tokens').flatMap((text, id) => {
    const isMerged = types[id] === TOKEN_TYPE.normal && [...String(text)].length > 1 && id < scoresB.length;
    return isMerged ? [{ id, a: Number(scoresA[id]), b: Number(scoresB[id]) }] : [];
  });
  // A token that no merge makes is given the lowest score.
  const lowest = (side: 'a' | 'b'): number => merged.reduce((least, token) => Math.min(least, token[side]), Infinity);
  const [lowestA, lowestB] = [lowest('a'), lowest('b')];
  const ranked = merged
    .filter((token) => token.a > lowestA && token.b > lowestB)
    .sort((x, y) => y.a - x.a || y.b - x.b);
  const misplaced = ranked.find((token, place) => token.b > (ranked[place - 1]?.b ?? Infinity));
  return misplaced ? [{ key: `${SCORES}[${misplaced.id}]`, a: misplaced.a, b: misplaced.b, matters: true }] : [];
}

/** Unigram adds its scores up, so there the numbers count. Those of tokens that are matched whole do not. */
function unigramScoreDifferences(a: GgufMetadata, b: GgufMetadata): SettingDifference[] {
  const [scoresA, scoresB] = [listOf(a, SCORES), listOf(b, SCORES)];
  const types = listOf(a, 'tokenizer.ggml.token_type');
  const id = scoresA.findIndex((score, each) => types[each] === TOKEN_TYPE.normal && score !== scoresB[each]);
  return id < 0 ? [] : [{ key: `${SCORES}[${id}]`, a: scoresA[id], b: scoresB[id] ?? null, matters: true }];
}

/** llama.cpp has several names for most rules, and passes over the name for WordPiece and Unigram. */
function splitAlike(a: GgufMetadata, b: GgufMetadata): boolean {
  if ([a, b].every((form) => NORMALIZERS_IN_KEYS.has(metadataString(form, MODEL)))) return true;
  const [rulesA, rulesB] = [a, b].map((form) => preTokenizerNamed(metadataString(form, PRE_TOKENIZER)));
  return rulesA !== undefined && rulesA === rulesB;
}

/** What llama.cpp takes for a flag that is absent. Undefined where that hangs on the pre-tokenizer. */
function flagDefault(key: string, form: GgufMetadata): boolean | undefined {
  const kind = metadataString(form, MODEL);
  if (kind === 'bert' && /\.normalizer\.(lowercase|strip_accents)$/.test(key)) {
    const lowercases = form.get('tokenizer.ggml.normalizer.lowercase');
    return lowercases === undefined || plainValue(lowercases) === true;
  }
  if (kind === 't5' && /\.(add_[be]os_token|add_sep_token|add_space_prefix|remove_extra_whitespaces)$/.test(key)) {
    return key.endsWith('.add_eos_token');
  }
  if (kind !== 'llama' && kind !== 'gpt2') return undefined;
  if (key.endsWith('.add_bos_token'))
    return kind === 'llama' || Boolean(preTokenizerNamed(metadataString(form, PRE_TOKENIZER))?.addsBos);
  if (key.endsWith('.add_space_prefix')) return kind === 'llama';
  return /\.(add_eos_token|remove_extra_whitespaces)$/.test(key) ? false : undefined;
}

function valueIn(form: GgufMetadata, key: string): GgufValue | undefined {
  const flag = flagDefault(key, form);
  return form.get(key) ?? (flag === undefined ? undefined : scalarValue('bool', flag));
}

/** A stop token may have any of several roles, or none if llama.cpp knows its text, so the sets are compared. */
function formDifferences(a: GgufMetadata, b: GgufMetadata, comparesStops: boolean): SettingDifference[] {
  const keys = [...new Set([...a.keys(), ...b.keys()])].filter((key) => !COMPARED_OTHERWISE.includes(key));
  const byKey = keys.flatMap((key) => {
    const differences = differenceAt(key, valueIn(a, key), valueIn(b, key));
    if (key === PRE_TOKENIZER && splitAlike(a, b)) return differences.map((each) => ({ ...each, matters: false }));
    if (key !== SCORES || !differences[0]?.matters) return differences;
    return metadataString(a, MODEL) === 't5' ? unigramScoreDifferences(a, b) : scoreDifferences(a, b);
  });
  if (!comparesStops || byKey.some(({ key, matters }) => matters && key.endsWith('.eos_token_id'))) return byKey;
  return [...byKey, ...differencesOf(new Map([['stop tokens', stopIds(a)]]), new Map([['stop tokens', stopIds(b)]]))];
}

/**
 * The steps that a GGUF drops, which are none in a GGUF. NFC is let pass: it changes only text that is not composed
 * already, and llama.cpp runs every Qwen without it.
 */
function droppedSteps(steps: TokenizerSteps | undefined, form: GgufMetadata): FlatSettings {
  const normalizers = (steps?.stated.get('normalizer') ?? []) as JsonObject[];
  const held = NORMALIZERS_IN_KEYS.get(metadataString(form, MODEL)) ?? [];
  const prefixes = ['add_prefix_space', 'tokenizer_config.add_prefix_space'].map((key) => steps?.stated.get(key));
  return flatSettings({
    normalizer: normalizers.filter(({ type }) => type !== 'NFC' && !held.includes(String(type))),
    add_prefix_space: metadataString(form, MODEL) === 'gpt2' && prefixes.includes(true),
  });
}

/** Where llama.cpp has a name for both pre-tokenizers, the names tell whether they split alike. */
function stepDifferences(a: TokenizerSteps, b: TokenizerSteps, areNamed: boolean): SettingDifference[] {
  const stated = sharedDifferences(a.stated, b.stated).filter(({ key }) => !(areNamed && key === 'pre_tokenizer'));
  return a.model.size > 0 && b.model.size > 0 ? [...stated, ...differencesOf(a.model, b.model)] : stated;
}

/** Gives a fault of the input as a value. */
function asFault(error: unknown): WeightsmithError {
  if (isRefusal(error)) return error;
  throw error;
}

async function differencesBetween(a: Compared, b: Compared, { options, warnings }: Job): Promise<SettingDifference[]> {
  const [inA, inB] = [await a.readTokenizer(options.signal), await b.readTokenizer(options.signal)];
  const isThrough = isThroughGguf(a, b);
  if (!isThrough && inA.files && inB.files && areSameFiles(inA.files, inB.files)) return [];
  const [stepsA, stepsB] = [await inA.steps?.(), await inB.steps?.()];
  const warn = (warning: Warning): void => warnings.add([warning]);
  const formA = await inA.metadata(warn).catch(asFault);
  const formB = await inB.metadata(warn).catch(asFault);
  if (formA instanceof Error || formB instanceof Error) {
    if (!stepsA || !stepsB) throw formA instanceof Error ? formA : formB;
    return [...stepDifferences(stepsA, stepsB, false), ...differencesOf(stepsA.besidesGguf, stepsB.besidesGguf)];
  }
  const inForm = formDifferences(formA, formB, isThrough);
  if (isThrough || !stepsA || !stepsB) {
    return [...inForm, ...differencesOf(droppedSteps(stepsA, formA), droppedSteps(stepsB, formB))];
  }
  const areNamed = [formA, formB].every((form) => metadataString(form, MODEL) === 'gpt2' && form.has(PRE_TOKENIZER));
  return [...inForm, ...stepDifferences(stepsA, stepsB, areNamed)];
}

/** Null unless both have a tokenizer that can be read. */
export async function compareTokenizers(a: Compared, b: Compared, job: Job): Promise<SettingDifference[] | null> {
  if (!(await a.hasTokenizer()) || !(await b.hasTokenizer())) return null;
  const differences = await differencesBetween(a, b, job).catch(asFault);
  if (Array.isArray(differences)) return differences;
  job.warnings.add([{ code: 'not-compared', message: `The tokenizers are not compared. ${differences.message}` }]);
  return null;
}
