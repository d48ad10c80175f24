// Layers for multi-token prediction that are numbered on from the model's own, in transformers' names as in GGUF.

import type { Config } from '../../text/config.js';
import type { Architecture } from './architecture.js';
import { norms } from './decoder.js';
import { inLayers, layerNumbers, optional, type Rule, under, weight } from './rules.js';
import { APPENDED_MTP_KEY } from './settings.js';

/** Only such a layer has this matrix, in any dialect. */
const LAYERS = /\.(\d+)\.(?:nextn\.)?eh_proj\.weight$/;

export const APPENDED_MTP: Architecture['mtp'] = { layers: LAYERS, appended: 'kept' };
/** For a family that llama.cpp runs without them. */
export const DROPPED_MTP: Architecture['mtp'] = { layers: LAYERS, appended: 'dropped' };

/** Each is a whole `layer`, and what joins the next token's embedding to the hidden state. */
export function appendedMtpRules(config: Config, layer: readonly Rule[], lastNorm = 'shared_head.norm'): Rule[] {
  if (!config.get(APPENDED_MTP_KEY)) return [];
  const hidden = config.size('hidden_size');
  const vocabulary = [config.size('vocab_size'), hidden];
  const own = under('', 'nextn.', [
    weight('projection', 'eh_proj', 'eh_proj', [hidden, 2 * hidden]),
    ...norms(config, { enorm: 'enorm', hnorm: 'hnorm' }),
    // Without these, the layer takes the model's own.
    optional(weight('projection', 'embed_tokens', 'embed_tokens', vocabulary)),
    optional(weight('projection', 'shared_head.head', 'shared_head_head', vocabulary)),
    optional(weight('norm', lastNorm, 'shared_head_norm', [hidden])),
  ]);
  const numbers = layerNumbers(config, APPENDED_MTP_KEY).map((number) => config.size('num_hidden_layers') + number);
  return inLayers('model.layers', numbers, [...layer, ...own]);
}

/** Whether an hf name lies in such a layer. `config` has been through `settleMtpLayers`. */
export function isAppendedMtp({ mtp }: Architecture, config: Config, name: string): boolean {
  if (!mtp?.appended) return false;
  const number = Number(/(?:^|\.)layers\.(\d+)\./.exec(name)?.[1]) - config.size('num_hidden_layers');
  return number >= 0 && number < config.number(APPENDED_MTP_KEY, 0);
}
