// Holds config.json against what a runtime assumes of a family. A key that is not understood may decide how the model
// behaves, so it is named.

import { type Warning, WeightsmithError } from '../../errors.js';
import { CONFIG_NAME, type Config, isHarmlessKey } from '../../text/config.js';
import { isJsonObject } from '../../text/json.js';
import { listSome, wordsIn } from '../../text/phrases.js';
import type { Architecture, TextModel } from './architecture.js';

/** Read for every family, if not by its own file: the model's identity, RoPE, quantization, vision and generation. */
const COMMON_KEYS = wordsIn(`
  architectures model_type auto_map text_config vocab_size tie_word_embeddings quantization quantization_config
  rope_theta rope_scaling rope_parameters original_max_position_embeddings vision_config mm_tokens_per_image
  max_length min_length max_new_tokens do_sample early_stopping num_beams num_beam_groups diversity_penalty temperature
  top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
  bad_words_ids num_return_sequences remove_invalid_values exponential_decay_length_penalty suppress_tokens
  begin_suppress_tokens generation_config
`);
const TOKEN_KEY = /_token_(id|index)$/;

/** The keys of a RoPE section that the scalings read. */
const ROPE_KEYS = wordsIn(`
  type rope_type rope_theta factor original_max_position_embeddings low_freq_factor high_freq_factor beta_fast beta_slow
  truncate attention_factor mscale mscale_all_dim short_factor long_factor mrope_section mrope_interleaved finetuned
`);

/** Switches that published configs carry, each with the value at which it does nothing. */
const IDLE_VALUES: Readonly<Record<string, unknown>> = {
  add_cross_attention: false,
  attention_bias: false,
  full_attn_mod: 1,
  interpolate_factor: 1,
  is_causal: true,
  is_encoder_decoder: false,
  lm_head_bias: false,
  mlp_bias: false,
  mlp_only_layers: [],
  mtp_use_dedicated_embeddings: false,
  partial_rotary_factor: 1,
  pruned_heads: {},
  rope_interleaved: false,
  rope_traditional: false,
  tie_encoder_decoder: false,
  use_bidirectional_attention: false,
  use_mrope: false,
  use_sliding_window: false,
};

function isIdle(key: string, value: unknown): boolean {
  if (value === null || value === undefined || isHarmlessKey(key)) return true;
  if (key === 'layer_types') return Array.isArray(value) && value.every((type) => type === 'full_attention');
  return JSON.stringify(value) === JSON.stringify(IDLE_VALUES[key]);
}

/** A RoPE section may hold one section for each kind of layer. */
function unknownRopeKeys(section: unknown, path: string, known: ReadonlySet<string>): string[] {
  if (!isJsonObject(section)) return [];
  return Object.entries(section).flatMap(([key, value]) => {
    if (isJsonObject(value)) return unknownRopeKeys(value, `${path}.${key}`, known);
    return ROPE_KEYS.includes(key) || known.has(key) || isIdle(key, value) ? [] : [`${path}.${key}`];
  });
}

/** The keys whose effect is not known. Those of a RoPE section follow its name and a dot. */
export function unknownKeys({ text, wrappers }: Architecture, whole: Config): string[] {
  // A wrapper's own keys are about its other parts.
  const config = wrappers && whole.has('text_config') ? whole.section('text_config') : whole;
  const { settings, assumes, defaults = {}, reads = [] } = text;
  const known = new Set([
    ...COMMON_KEYS,
    ...settings.map((setting) => setting.config),
    ...Object.keys(assumes).map((key) => key.replace(/\..*/, '')),
    ...Object.keys(defaults),
    ...reads,
  ]);
  const outer = Object.keys(config.values).filter(
    (key) => !known.has(key) && !TOKEN_KEY.test(key) && !isIdle(key, config.get(key)),
  );
  const inner = ['rope_scaling', 'rope_parameters'].flatMap((key) => unknownRopeKeys(config.get(key), key, known));
  return [...outer, ...inner];
}

/** The model's classes that `auto_map` takes from the folder's own code. */
export function customClasses({ adoptedCode }: Architecture, config: Config): string[] {
  const map = config.get('auto_map');
  const entries = isJsonObject(map) ? Object.entries(map) : [];
  const classes = entries.filter(([auto]) => /^Auto(Model|Config)/.test(auto)).map(([, name]) => String(name));
  return [...new Set(classes)].filter((name) => !adoptedCode?.test(name));
}

/** For a model that leaves transformers for `runtime`, which builds it from the settings that the family declares. */
export function unknownSettingWarnings(architecture: Architecture, config: Config, runtime: string): Warning[] {
  const plain = `${runtime} will run it as a plain ${architecture.label} model`;
  const warnings: Warning[] = [];
  const keys = unknownKeys(architecture, config);
  if (keys.length > 0) {
    const found = `${CONFIG_NAME} sets ${listSome(keys, 50)}, whose effect is not known`;
    warnings.push({ code: 'unknown-setting', message: `${found}. ${plain}, so its results may differ.` });
  }
  const classes = customClasses(architecture, config);
  if (classes.length > 0) {
    const found = `${CONFIG_NAME} names code of its own in auto_map (${listSome(classes)})`;
    warnings.push({ code: 'custom-code', message: `${found}. ${plain}, without that code.` });
  }
  return warnings;
}

interface Departure {
  readonly key: string;
  /** The setting and the value that was assumed, as JSON spells them. */
  readonly found: string;
  readonly assumed: string;
}

/** The value of a key that may name its sections first, each before a dot. */
export function valueAt(config: Config, key: string): unknown {
  const sections = key.split('.');
  const inner = sections.pop() as string;
  return sections.reduce((outer, name) => outer.section(name), config).get(inner);
}

/** The settings that are not as assumed. */
export function departuresFrom(assumes: TextModel['assumes'], config: Config): Departure[] {
  return Object.entries(assumes).flatMap(([key, assumption]) => {
    const value = JSON.stringify(valueAt(config, key));
    if (value === undefined) return [];
    const allowed = typeof assumption === 'function' ? assumption(config) : assumption;
    if (allowed.some((spelling) => JSON.stringify(spelling) === value)) return [];
    return [{ key, found: `${key} = ${value}`, assumed: JSON.stringify(allowed[0]) }];
  });
}

/** Refuses a model that llama.cpp would load and then compute differently, and warns where it cannot tell. */
export function checkAssumptions(architecture: Architecture, config: Config): Warning[] {
  const [departure] = departuresFrom(architecture.text.assumes, config);
  if (!departure) return unknownSettingWarnings(architecture, config, 'llama.cpp');
  const found = `${config.location} has ${departure.found}`;
  const assumed = `llama.cpp always runs this ${architecture.label} model with ${departure.assumed}`;
  throw new WeightsmithError('unsupported', `${found}, but ${assumed}, so its GGUF would give other results.`);
}

/** Refuses a model whose settings give it other tensors than the tensor map has. */
export function checkLayout({ text, label }: Architecture, config: Config): void {
  const departure = departuresFrom(text.assumes, config).find(({ key }) => text.layoutKeys?.includes(key));
  if (!departure) return;
  const found = `${config.location} has ${departure.found}, and the tensors of ${label} are known only for ${departure.assumed}`;
  throw new WeightsmithError('unsupported', `${found}. It can still be cast or resharded as safetensors.`);
}
