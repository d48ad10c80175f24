// Finds special tokens that no row of the embedding stands for. A model with such an end token never stops.
import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { jsonValue } from '../../containers/gguf/values.js';
import type { JsonObject } from '../../text/json.js';
import { counted } from '../../text/phrases.js';
import type { Finding } from './outcome.js';

/** An image's token is replaced before the embedding, so it needs no row. */
const CONFIG_KEY = /^((forced_)?(bos|eos)|pad|sep|cls|unk|mask)_token_id$|^(begin_)?suppress_tokens$/;
const GGUF_KEY = /^tokenizer\.ggml\.(\w+_token_id|suppress_tokens)$/;
/** −1 says that there is no such token. Some writers stored it as a uint32. */
const NO_TOKEN: readonly unknown[] = [-1, 2 ** 32 - 1];

function strayIds(location: string, key: string, value: unknown, tokens: number): Finding[] {
  const isId = (id: unknown): boolean => typeof id === 'number' && Number.isInteger(id) && id >= 0 && id < tokens;
  const stray = [value ?? []].flat().filter((id) => !isId(id) && !NO_TOKEN.includes(id));
  if (stray.length === 0) return [];
  const found = `${location} has ${JSON.stringify(stray[0])} in ${key}, but the model has ${counted(tokens, 'token')}`;
  return [{ code: 'bad-token-id', message: `${found}. Set it to the id that the tokenizer gives that token.` }];
}

/** For config.json and generation_config.json. */
export function configIdFindings(values: JsonObject, location: string, tokens: number): Finding[] {
  return Object.entries(values).flatMap(([key, value]) => {
    if (key === 'text_config' && value) return configIdFindings(value as JsonObject, location, tokens);
    return CONFIG_KEY.test(key) ? strayIds(location, key, value, tokens) : [];
  });
}

export function ggufIdFindings(checkpoint: GgufCheckpoint, tokens: number): Finding[] {
  return [...checkpoint.metadata].flatMap(([key, value]) =>
    GGUF_KEY.test(key) ? strayIds(locationOf(checkpoint), key, jsonValue(value), tokens) : [],
  );
}
