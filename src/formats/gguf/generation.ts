// How transformers would generate with a model, and how much of that a GGUF can say.
import {
  arrayValue,
  type GgufMetadata,
  plainValue,
  type ScalarType,
  scalarValue,
} from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Folder, readWhole } from '../../io/source.js';
import { StoredSettings } from '../../models/shared/settings.js';
import type { Config } from '../../text/config.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { listSome } from '../../text/phrases.js';
import type { TokenizerFromGguf } from '../../tokenizers/from-gguf/rebuild.js';
import { isTokenId, STOP_ROLES, tokenIdsOf } from '../../tokenizers/special-tokens.js';

export const GENERATION_CONFIG_NAME = 'generation_config.json';
export const SUPPRESS_KEY = 'tokenizer.ggml.suppress_tokens';

interface Generation {
  /** The ids that end generation. Those that count for most come first. */
  readonly stops: readonly number[];
  /** Sampling defaults and suppressed tokens. */
  readonly metadata: GgufMetadata;
  /** The settings that change what is generated and have no GGUF key. */
  readonly lost: JsonObject;
  readonly warnings: readonly Warning[];
}

/** By their names in generation_config.json: the key under `general.sampling`, and its type. A later one wins. */
const SAMPLERS: Readonly<Record<string, readonly [string, ScalarType]>> = {
  sequence: ['sequence', 'string'],
  top_k: ['top_k', 'int32'],
  top_p: ['top_p', 'float32'],
  min_p: ['min_p', 'float32'],
  xtc_probability: ['xtc_probability', 'float32'],
  xtc_threshold: ['xtc_threshold', 'float32'],
  temperature: ['temp', 'float32'],
  penalty_last_n: ['penalty_last_n', 'int32'],
  repetition_penalty: ['penalty_repeat', 'float32'],
  penalty_repeat: ['penalty_repeat', 'float32'],
  mirostat: ['mirostat', 'int32'],
  mirostat_tau: ['mirostat_tau', 'float32'],
  mirostat_eta: ['mirostat_eta', 'float32'],
};

/** transformers' settings, each with the value at which it asks for nothing. Null and empty lists never do. */
const NEUTRAL: JsonObject = {
  temperature: 1,
  top_k: 50,
  top_p: 1,
  min_p: 0,
  repetition_penalty: 1,
  typical_p: 1,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  num_beams: 1,
  min_length: 0,
  min_new_tokens: 0,
  no_repeat_ngram_size: 0,
  encoder_no_repeat_ngram_size: 0,
  encoder_repetition_penalty: 1,
  guidance_scale: 1,
  penalty_alpha: 0,
  token_healing: false,
  stop_strings: null,
  suppress_tokens: null,
  begin_suppress_tokens: null,
  bad_words_ids: null,
  sequence_bias: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  exponential_decay_length_penalty: null,
};

/** These leave the choice of each token alone, or count only along with a setting that is named. */
const HARMLESS = [
  /^(_.*|transformers_version|(bos|pad|decoder_start)_token_id|do_sample|renormalize_logits|remove_invalid_values)$/,
  /^(max_(length|new_tokens|time)|num_return_sequences|output_\w+|return_dict_in_generate)$/,
  /^(early_stopping|length_penalty|num_beam_groups|diversity_penalty|low_memory)$/,
  /cache|compile|assistant|lookbehind|^(use_mtp|speculation_type|prompt_lookup_num_tokens|max_matching_ngram_size)$/,
  /^(attn_implementation|trust_remote_code|prefill_chunk_size|continuous_batching_config)$/,
];

const isInt32 = (value: unknown): value is number => typeof value === 'number' && value === (value | 0);

function asksForSomething([name, value]: readonly [string, unknown]): boolean {
  const isEmpty = value === null || (typeof value === 'object' && Object.keys(value).length === 0);
  return !isEmpty && value !== NEUTRAL[name];
}

function fitsType(value: unknown, type: ScalarType): value is number | string {
  if (type === 'string') return typeof value === 'string';
  return type === 'int32' ? isInt32(value) : typeof value === 'number' && Number.isFinite(Math.fround(value));
}

function sortSettings(settings: JsonObject, rows: number): Pick<Generation, 'metadata' | 'lost'> {
  const metadata: GgufMetadata = new Map();
  const carried = new Set<string>();
  for (const [name, [key, type]] of Object.entries(SAMPLERS)) {
    const value = settings[name];
    if (!fitsType(value, type)) continue;
    metadata.set(`general.sampling.${key}`, scalarValue(type, value));
    carried.add(name);
  }
  const suppressed = settings.suppress_tokens;
  if (Array.isArray(suppressed) && suppressed.every(isTokenId)) {
    const ids = suppressed.filter((id) => id < rows);
    if (ids.length > 0) metadata.set(SUPPRESS_KEY, arrayValue('int32', ids));
    carried.add('suppress_tokens');
  }
  if ([settings.eos_token_id].flat().every(isInt32)) carried.add('eos_token_id');
  const isLost = (name: string): boolean => !carried.has(name) && !HARMLESS.some((pattern) => pattern.test(name));
  const lost = Object.entries(settings).filter((entry) => isLost(entry[0]) && asksForSomething(entry));
  return { metadata, lost: Object.fromEntries(lost) };
}

function lossWarnings(file: string, { metadata, lost }: Pick<Generation, 'metadata' | 'lost'>): Warning[] {
  const messages: string[] = [];
  const shown = Object.entries(lost).map(([name, value]) => `${name} = ${JSON.stringify(value).slice(0, 80)}`);
  if (shown.length > 0) {
    const found = `GGUF has no key for ${listSome(shown, 20)} of ${file}, so llama.cpp will generate otherwise.`;
    messages.push(`${found} Give llama.cpp its own options for that, if it has any.`);
  }
  if (metadata.has(SUPPRESS_KEY)) {
    messages.push(`The suppress_tokens of ${file} are written. llama.cpp v0.9.0 applies them, but b9222 does not.`);
  }
  return messages.map((message) => ({ code: 'generation-setting', message }));
}

/** transformers passes over a file that is not JSON, too. */
async function readGenerationConfig(folder: Folder): Promise<{ own?: JsonObject; warnings: Warning[] }> {
  const isAbsent = folder.names?.includes(GENERATION_CONFIG_NAME) === false;
  const source = isAbsent ? undefined : await folder.open(GENERATION_CONFIG_NAME);
  if (!source) return { warnings: [] };
  const bytes = await readWhole(source);
  try {
    return { own: parseJsonObject(bytes, GENERATION_CONFIG_NAME), warnings: [] };
  } catch (error) {
    if (!(error instanceof WeightsmithError)) throw error;
    const message = `Stop tokens and sampling defaults may be lost: ${error.message}`;
    return { warnings: [{ code: 'generation-setting', message }] };
  }
}

/** `config` is config.json as it is written, from which transformers takes its settings if they have no file. */
export async function readGeneration(folder: Folder, config: JsonObject, rows = Infinity): Promise<Generation> {
  const { own, warnings } = await readGenerationConfig(folder);
  const text = isJsonObject(config.text_config) ? config.text_config : {};
  const inConfig = [...Object.entries(text), ...Object.entries(config)].filter(
    (entry) => Object.hasOwn(NEUTRAL, entry[0]) && asksForSomething(entry),
  );
  const sorted = sortSettings(own ?? Object.fromEntries(inConfig), rows);

  const stated = [own, config, text].map((each) => tokenIdsOf(each?.eos_token_id));
  // A single id that transformers overrules is stale. A list was written on purpose.
  const inForce = stated.find((ids) => ids.length > 0) ?? [];
  const stops = [...new Set([...inForce, ...stated.filter((ids) => ids.length > 1).flat()])];
  const file = own ? GENERATION_CONFIG_NAME : 'config.json';
  return { stops, ...sorted, warnings: [...warnings, ...lossWarnings(file, sorted)] };
}

// Token ids for config.json, and generation_config.json.

const SAMPLING = 'general.sampling';
/** By their keys under `general.sampling`. */
const FLOAT_SAMPLERS = { temp: 'temperature', top_p: 'top_p', min_p: 'min_p' };

/** A missing id is null, or transformers would take another model's. */
export function tokenIds({ ids }: TokenizerFromGguf, moreStops: readonly number[] = []): JsonObject {
  const stated = (['eos', ...STOP_ROLES] as const).flatMap((role) => ids.get(role) ?? []);
  const stops = [...new Set([...stated, ...moreStops])];
  return {
    bos_token_id: ids.get('bos') ?? null,
    eos_token_id: stops.length > 1 ? stops : (stops[0] ?? null),
    pad_token_id: ids.get('pad') ?? null,
  };
}

function samplers(sampling: Config): JsonObject {
  const numberAt = (key: string): number | undefined => {
    const value = sampling.get(key);
    return typeof value === 'number' && Number.isFinite(value) ? value : undefined;
  };
  const values = new Map<string, unknown>();
  for (const [key, name] of Object.entries(FLOAT_SAMPLERS)) {
    const value = numberAt(key);
    if (value !== undefined) values.set(name, pythonFloat(value));
  }
  // llama.cpp turns top-k off with any number below one, and is greedy at any temperature that is not above zero.
  const topK = numberAt('top_k');
  if (topK !== undefined) values.set('top_k', Math.max(Math.trunc(topK), 0));
  const isGreedy = values.size === 0 || (numberAt('temp') ?? 1) <= 0;
  const penalty = numberAt('penalty_repeat') ?? 1;
  return {
    ...(!isGreedy && { do_sample: true, ...Object.fromEntries(values) }),
    ...(penalty !== 1 && { repetition_penalty: pythonFloat(penalty) }),
  };
}

/** The values are undefined where the GGUF has no stop token and no setting. */
export function generationConfig(
  tokenizer: TokenizerFromGguf,
  metadata: GgufMetadata,
  location: string,
): { values: JsonObject | undefined; warnings: Warning[] } {
  const ids = tokenIds(tokenizer, tokenizer.knownStops);
  const sampling = new StoredSettings(metadata, SAMPLING, location);
  const suppressed = metadata.get(SUPPRESS_KEY);
  const settings = {
    ...samplers(sampling),
    ...(suppressed && { suppress_tokens: tokenIdsOf(plainValue(suppressed)) }),
  };
  const isEmpty = ids.eos_token_id === null && Object.keys(settings).length === 0;
  const lost = sampling.unreadKeys.map((key) => `${SAMPLING}.${key}`);
  const message = `${GENERATION_CONFIG_NAME} has no place for ${listSome(lost, 20)}, so sampling will differ from llama.cpp's.`;
  return {
    values: isEmpty ? undefined : { ...ids, ...settings },
    warnings: lost.length > 0 ? [{ code: 'generation-setting', message }] : [],
  };
}
