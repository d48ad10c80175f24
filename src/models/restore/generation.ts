// Token ids for config.json, and generation_config.json.
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import type { Config } from '../config.js';
import type { RestoredTokenizer } from '../tokenizers/restore/rebuild.js';

/** By their keys under `general.sampling`. */
const FLOAT_SAMPLERS = { temp: 'temperature', top_p: 'top_p', min_p: 'min_p' };

/** A missing id is null, or transformers would take another model's. */
export function tokenIds({ ids }: RestoredTokenizer, moreStops: readonly number[] = []): JsonObject {
  const stated = (['eos', 'eot', 'eom'] as const).flatMap((role) => ids.get(role) ?? []);
  const stops = [...new Set([...stated, ...moreStops])];
  return {
    bos_token_id: ids.get('bos') ?? null,
    eos_token_id: stops.length > 1 ? stops : (stops[0] ?? null),
    pad_token_id: ids.get('pad') ?? null,
  };
}

function samplers(sampling: Config): JsonObject {
  const floats = Object.entries(FLOAT_SAMPLERS)
    .filter(([key]) => sampling.has(key))
    .map(([key, name]) => [name, pythonFloat(sampling.number(key))]);
  // llama.cpp turns top-k off with any number below one.
  const topK = sampling.get('top_k');
  const all = typeof topK === 'number' && Number.isInteger(topK) ? [...floats, ['top_k', Math.max(topK, 0)]] : floats;
  const isGreedy = all.length === 0 || sampling.get('temp') === 0;
  return isGreedy ? {} : { do_sample: true, ...Object.fromEntries(all) };
}

/** Undefined where the GGUF names no token at which to stop. */
export function generationConfig(tokenizer: RestoredTokenizer, sampling: Config): JsonObject | undefined {
  const ids = tokenIds(tokenizer, tokenizer.knownStops);
  if (ids.eos_token_id === null) return undefined;
  const penalty = sampling.number('penalty_repeat', 1);
  return { ...ids, ...samplers(sampling), ...(penalty !== 1 && { repetition_penalty: pythonFloat(penalty) }) };
}
