// The kinds of PEFT adapter whose effect is not a weight plus a scaled product.
import type { Config } from '../../text/config.js';
import { unmergedKind } from './adapter.js';

const METHODS: ReadonlyMap<string, string> = new Map([
  ['ADALORA', 'AdaLoRA'],
  ['LOHA', 'LoHa'],
  ['LOKR', 'LoKr'],
  ['P_TUNING', 'P-tuning'],
  ['PREFIX_TUNING', 'prefix tuning'],
  ['PROMPT_TUNING', 'prompt tuning'],
]);

const VARIANTS: ReadonlyMap<string, string> = new Map([
  ['use_dora', 'DoRA'],
  ['use_qalora', 'QA-LoRA'],
  ['use_bdlora', 'BD-LoRA'],
  ['alora_invocation_tokens', 'aLoRA'],
  ['arrow_config', 'Arrow routing'],
  ['layer_replication', 'layer replication'],
  ['target_parameters', 'LoRA on bare parameters'],
  ['trainable_token_indices', 'an adapter with trainable tokens'],
]);

/** PEFT switches each new variant on by a key of this form. */
const SWITCH = /^use_|_config$/;
/** These bear only on training, on the scale, or on the first values, which are checked apart. */
const HARMLESS_SWITCH = /^(use_rslora|(astra|corda|eva|loftq|lora_ga|megatron|runtime|velora)_config)$/;
/** The others, such as PiSSA, OLoRA and LoftQ, change the base weights too. */
const PLAIN_STARTS = ['gaussian', 'eva', 'orthogonal', 'mica', 'nora'];

function isSet(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

export function refuseOtherKinds(config: Config): void {
  const { location, values } = config;
  const method = config.text('peft_type').toUpperCase();
  if (method !== 'LORA') throw unmergedKind(location, METHODS.get(method) ?? method, `peft_type ${method}`);
  for (const [key, value] of Object.entries(values)) {
    const isUnknown = SWITCH.test(key) && !HARMLESS_SWITCH.test(key);
    if (isSet(value) && (VARIANTS.has(key) || isUnknown)) {
      throw unmergedKind(location, VARIANTS.get(key) ?? 'that variant of LoRA', `${key} set`);
    }
  }
  const start = config.get('init_lora_weights');
  if (typeof start === 'string' && !PLAIN_STARTS.includes(start.toLowerCase())) {
    throw unmergedKind(location, 'an adapter that was trained on a residual base', `init_lora_weights "${start}"`);
  }
}
