// A model's config.json: checked access to its keys, and which keys never change what the model computes.
import { WeightsmithError } from '../errors.js';
import { isJsonObject, type JsonObject } from './json.js';
import { wordsIn } from './phrases.js';

export const CONFIG_NAME = 'config.json';

/** A model's settings. Each getter checks its key, so that a fault names the file, the key and what was expected. */
export class Config {
  readonly values: JsonObject;
  readonly location: string;

  constructor(values: JsonObject, location: string) {
    this.values = values;
    this.location = location;
  }

  /** The value as written. Python's None counts as absent. */
  get(key: string): unknown {
    return Object.hasOwn(this.values, key) ? (this.values[key] ?? undefined) : undefined;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  with(overrides: JsonObject): Config {
    return new Config({ ...this.values, ...overrides }, this.location);
  }

  /** A nested object, empty if absent. */
  section(key: string): Config {
    const value = this.get(key) ?? {};
    if (!isJsonObject(value)) throw this.fault(key, 'an object');
    return new Config(value, `${this.location} (${key})`);
  }

  /** A whole number above zero that fits GGUF's 32 bits. */
  size(key: string, fallback?: number): number {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'number' && Number.isInteger(value) && value > 0 && value < 2 ** 32) return value;
    throw this.fault(key, 'a whole number above zero');
  }

  number(key: string, fallback?: number): number {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'number' && Number.isFinite(value) && value >= 0) return value;
    throw this.fault(key, 'a finite number, not negative');
  }

  numbers(key: string, fallback?: readonly number[]): readonly number[] {
    const value = this.get(key) ?? fallback;
    if (Array.isArray(value) && value.every((item) => Number.isFinite(item) && item >= 0)) return value;
    throw this.fault(key, 'a list of finite numbers, none negative');
  }

  flag(key: string, fallback: boolean): boolean {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'boolean') return value;
    throw this.fault(key, 'true or false');
  }

  text(key: string, fallback?: string): string {
    const value = this.get(key) ?? fallback;
    if (typeof value === 'string') return value;
    throw this.fault(key, 'text');
  }

  fault(key: string, expected: string): WeightsmithError {
    const value = this.get(key);
    const written = typeof value === 'number' ? String(value) : JSON.stringify(value)?.slice(0, 80);
    const found = value === undefined ? `has no ${key}` : `has ${key} = ${written}`;
    return new WeightsmithError('bad-config', `${this.location} ${found}; expected ${expected}. Mend that key.`);
  }
}

/** The language model's settings: a multimodal model keeps them under `text_config`. */
export function textConfig(config: Config): Config {
  const text = Object.entries(config.section('text_config').values).filter(([, value]) => value !== null);
  return config.with(Object.fromEntries(text));
}

/** Who saved the model and how, what a call returns, and what only training reads. */
const HARMLESS_KEYS = new Set(
  wordsIn(`
    dtype torch_dtype use_bfloat16 mamba_ssm_dtype name_or_path model_name is_llama_config transformers.js_config
    unsloth_fixed task_specific_params finetuning_task tokenizer_class processor_class prefix torchscript tf_legacy_loss
    use_cache cache_implementation attn_implementation use_flash_attn use_flash_attention_2 chunk_size_feed_forward
    pretraining_tp reorder_and_upcast_attn return_dict return_dict_in_generate output_attentions output_hidden_states
    output_scores output_past output_router_logits gradient_checkpointing initializer_range initializer_factor
    router_aux_loss_coef router_jitter_noise moe_jitter_eps moe_loss_weight loss_type problem_type id2label label2id
    num_labels is_decoder max_sequence_length n_special predict_special_tokens
  `),
);
const HARMLESS_FORM = /^_|^summary_|(^|_)(dropout|pdrop)(_prob|_rate)?$|^(transformers|unsloth)_version$/;

/** True for a key, without its section, whose value never changes what a loaded model computes or generates. */
export function isHarmlessKey(key: string): boolean {
  return HARMLESS_KEYS.has(key) || HARMLESS_FORM.test(key);
}
