// Multi-token prediction (MTP) layers draft tokens ahead. GGUF numbers them as further blocks after the model's own.

import type { Warning } from '../../errors.js';
import { CONFIG_NAME, type Config } from '../../text/config.js';
import { counted } from '../../text/phrases.js';
import type { Architecture } from './architecture.js';

export const MTP_CONFIG_KEY = 'mtp_num_hidden_layers';
export const MTP_GGUF_KEY = 'nextn_predict_layers';

export function mtpLayerCount({ mtp }: Architecture, config: Config): number {
  return mtp ? config.number(MTP_CONFIG_KEY, 0) : 0;
}

/** What is stored wins: transformers does not save these layers, so a fine-tune often declares one that it lacks. */
export function settleMtpLayers(
  architecture: Architecture,
  config: Config,
  names: Iterable<string>,
): { config: Config; warnings: Warning[] } {
  const pattern = architecture.mtp?.layers;
  if (!pattern) return { config, warnings: [] };
  const layers = new Set([...names].flatMap((name) => pattern.exec(name)?.[1] ?? []));
  const declared = mtpLayerCount(architecture, config);
  if (declared === layers.size) return { config, warnings: [] };
  const found = `${CONFIG_NAME} declares ${counted(declared, 'multi-token prediction layer')} (${MTP_CONFIG_KEY})`;
  return {
    config: config.with({ [MTP_CONFIG_KEY]: layers.size }),
    warnings: [{ code: 'mtp-layers', message: `${found}, but the tensors hold ${layers.size}. The tensors count.` }],
  };
}
