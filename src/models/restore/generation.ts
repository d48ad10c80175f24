// Token ids for config.json, and generation_config.json.

import { type GgufMetadata, plainValue } from '../../containers/gguf/values.js';
import type { Warning } from '../../errors.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { listSome } from '../../text/phrases.js';
import type { Config } from '../config.js';
import { GENERATION_CONFIG_NAME, SUPPRESS_KEY, tokenIdsOf } from '../generation.js';
import type { RestoredTokenizer } from '../tokenizers/restore/rebuild.js';
import { STOP_ROLES } from '../tokenizers/stops.js';
import { StoredSettings } from './stored-settings.js';

const SAMPLING = 'general.sampling';
/** By their keys under `general.sampling`. */
const FLOAT_SAMPLERS = { temp: 'temperature', top_p: 'top_p', min_p: 'min_p' };

/** A missing id is null, or transformers would take another model's. */
export function tokenIds({ ids }: RestoredTokenizer, moreStops: readonly number[] = []): JsonObject {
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
  tokenizer: RestoredTokenizer,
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
