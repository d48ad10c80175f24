// A model's settings under their GGUF keys, wherever a table can give them, so that any two spellings compare.
import { jsonValue, metadataString } from '../../containers/gguf/values.js';
import type { GgufForm } from '../../formats/shared/examine.js';
import { type FlatSettings, isSame } from '../../formats/shared/examine-settings.js';
import { MTP_GGUF_KEY } from '../../models/shared/mtp.js';
import type { JsonObject } from '../../text/json.js';

/** These describe the model or the file, or are compared with the tokenizer or the sampling defaults. */
const OTHER_NAMESPACES = /^(general|tokenizer|split|quantize)\./;
/** llama.cpp works these out, or the tensors' shapes or other keys show them. */
const IMPLIED_KEYS =
  /^(vocab_size|(expert_(shared_)?)?feed_forward_length|attention\.(head_count_kv|key_length|value_length)|rope\.(dimension_count|scaling\.(finetuned|original_context_length)))$/;
/** What llama.cpp takes for a key that is absent. */
const DEFAULTS: JsonObject = {
  'attention.causal': true,
  'attention.clamp_kqv': 0,
  'attention.sliding_window': 0,
  'attention.sliding_window_pattern': 6,
  expert_count: 0,
  expert_used_count: 0,
  final_logit_softcapping: 0,
  pooling_type: 0,
  'rope.freq_base': 10_000,
  'rope.freq_base_swa': 10_000,
  'rope.scaling.attn_factor': 1,
  'rope.scaling.factor': 1,
  'rope.scaling.type': 'none',
  'rope.scaling.yarn_beta_fast': 32,
  'rope.scaling.yarn_beta_slow': 1,
};

export const mayLackGgufKey = (key: string, value: unknown): boolean =>
  IMPLIED_KEYS.test(key) || isSame(DEFAULTS[key], value);

export function flatForm({ metadata, unstated }: GgufForm): FlatSettings {
  const architecture = metadataString(metadata, 'general.architecture');
  const prefix = `${architecture}.`;
  const settings: FlatSettings = new Map();
  for (const [key, value] of metadata) {
    if (key.startsWith(prefix)) settings.set(key.slice(prefix.length), jsonValue(value));
    else if (!OTHER_NAMESPACES.test(key)) settings.set(key, jsonValue(value));
  }
  // Layers for multi-token prediction may be left out.
  const mtpLayers = settings.get(MTP_GGUF_KEY);
  if (typeof mtpLayers === 'number') settings.set('block_count', Number(settings.get('block_count')) - mtpLayers);
  settings.delete(MTP_GGUF_KEY);
  return new Map([...settings.set('architecture', architecture), ...unstated]);
}
