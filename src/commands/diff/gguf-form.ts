// A model's settings under their GGUF keys, wherever a table can give them, so that any two spellings compare.
import type { Model } from '../../checkpoint/model.js';
import { type GgufMetadata, jsonValue, metadataString } from '../../containers/gguf/values.js';
import { flatSettings, isSame, type Settings } from '../../formats/shared/examine-settings.js';
import { MTP_GGUF_KEY } from '../../models/shared/mtp.js';
import { ropeParameters } from '../../models/shared/rope.js';
import { settingsToMetadata } from '../../models/shared/settings.js';
import type { JsonObject } from '../../text/json.js';
import type { Compared } from './sides.js';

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
const WINDOW_KEY = 'attention.sliding_window';
/** RoPE's finer settings, which GGUF has no key for, each with transformers' default. */
const FINE_ROPE: JsonObject = {
  attention_factor: undefined,
  beta_fast: 32,
  beta_slow: 1,
  mrope_interleaved: true,
  mscale: undefined,
  mscale_all_dim: undefined,
  truncate: true,
};

export const mayLackGgufKey = (key: string, value: unknown): boolean =>
  IMPLIED_KEYS.test(key) || isSame(DEFAULTS[key], value);

function ofMetadata(metadata: GgufMetadata, architecture: string | undefined): Settings {
  const prefix = `${architecture}.`;
  const settings: Settings = new Map();
  for (const [key, value] of metadata) {
    if (key.startsWith(prefix)) settings.set(key.slice(prefix.length), jsonValue(value));
    else if (!OTHER_NAMESPACES.test(key)) settings.set(key, jsonValue(value));
  }
  // Layers for multi-token prediction may be left out.
  const mtpLayers = settings.get(MTP_GGUF_KEY);
  if (typeof mtpLayers === 'number') settings.set('block_count', Number(settings.get('block_count')) - mtpLayers);
  settings.delete(MTP_GGUF_KEY);
  return settings.set('architecture', architecture);
}

/** What llama.cpp has built in. A value that it would take is given in the table's first spelling. */
function assumedSettings({ architecture, config, dialect }: Model): [string, unknown][] {
  return Object.entries(architecture.assumes).map(([key, assumption]) => {
    const allowed = typeof assumption === 'function' ? assumption(config) : assumption;
    const [outer = key, inner] = key.split('.');
    const value = inner === undefined ? config.get(outer) : config.section(outer).get(inner);
    const isAssumed = dialect === 'gguf' || value === undefined || allowed.some((each) => isSame(each, value));
    return [key, isAssumed ? allowed[0] : value];
  });
}

/** The layers that see only the last tokens. `layer_types` overrules the older keys, as in transformers. */
function slidingLayers({ architecture: { reads = [] }, config }: Model): number[] {
  const isUsed = !reads.includes('use_sliding_window') || config.flag('use_sliding_window', false);
  if (!isUsed || !config.get('sliding_window')) return [];
  const types = config.get('layer_types');
  const first = reads.includes('max_window_layers') ? config.number('max_window_layers', 0) : 0;
  const layers = Array.from({ length: config.size('num_hidden_layers', 1) }, (_, layer) => layer);
  return layers.filter((layer) => (Array.isArray(types) ? types[layer] === 'sliding_attention' : layer >= first));
}

/** For an architecture that llama.cpp runs with full attention. It is right as long as the window holds the context. */
function windowSettings(model: Model, isThroughGguf: boolean): [string, unknown][] {
  const { config } = model;
  const layers = slidingLayers(model);
  const window = config.number('sliding_window', 0);
  if (layers.length === 0 || (isThroughGguf && window >= config.size('max_position_embeddings', window))) return [];
  const isEveryLayer = layers.length === config.get('num_hidden_layers');
  return Object.entries({ [WINDOW_KEY]: window, ...(!isEveryLayer && { sliding_layers: layers }) });
}

function fineRopeSettings({ config }: Model, form: Settings): Settings {
  if (!config.has('max_position_embeddings')) return new Map();
  const rope = ropeParameters(config);
  const isDynamic = rope.text('rope_type') === 'dynamic';
  const dynamic = isDynamic ? { type: 'dynamic', factor: rope.get('factor') } : {};
  const fine = Object.keys(FINE_ROPE)
    .filter((key) => rope.get(key) !== FINE_ROPE[key] && !form.has('rope.scaling.attn_factor'))
    .map((key) => [key, rope.get(key)]);
  return flatSettings({ ...dynamic, ...Object.fromEntries(fine) }, 'rope.scaling.');
}

/** Undefined for a folder without a table. What a GGUF would lose of a folder is there too, under a key of its kind. */
export function inGgufForm({ checkpoint, model }: Compared, isThroughGguf: boolean): Settings | undefined {
  const assumed = model ? assumedSettings(model) : [];
  if (checkpoint.dialect === 'gguf') {
    const own = ofMetadata(checkpoint.metadata, metadataString(checkpoint.metadata, 'general.architecture'));
    return new Map([...own, ...assumed]);
  }
  if (!model) return undefined;
  const { architecture, config } = model;
  const metadata = settingsToMetadata(architecture, config, architecture.extras?.(config).metadata ?? []);
  const form = ofMetadata(metadata, architecture.gguf);
  const window = form.has(WINDOW_KEY) ? [] : windowSettings(model, isThroughGguf);
  return new Map([...form, ...window, ...fineRopeSettings(model, form), ...assumed]);
}
