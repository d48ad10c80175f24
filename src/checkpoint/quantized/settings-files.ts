// Older quantizers keep their settings in a file of their own, and say nothing in config.json.
import { type Folder, readWhole } from '../../io/source.js';
import { Config } from '../../models/config.js';
import { parseJsonObject } from '../../text/json.js';
import type { Weight } from '../checkpoint.js';

/** Each is looked for only where some tensor has its `sign`. */
const FILES = [
  { name: 'quantize_config.json', method: 'gptq', sign: '.qweight' },
  { name: 'quant_config.json', method: 'awq', sign: '.qweight' },
  { name: 'hf_quant_config.json', method: 'modelopt', sign: '.weight_scale' },
];

/** They are untrue of a model once it is decoded. */
export const isSettingsFile = (name: string): boolean => FILES.some((file) => file.name === name);

/** Gives them as `quantization_config` would. */
export async function readSettingsFile(
  folder: Folder,
  stored: ReadonlyMap<string, Weight>,
): Promise<Config | undefined> {
  const names = [...stored.keys()];
  for (const { name, method, sign } of FILES) {
    const source = names.some((tensor) => tensor.endsWith(sign)) && (await folder.open(name));
    if (!source) continue;
    const values = parseJsonObject(await readWhole(source), source.location);
    const renamed = { quant_method: method, bits: values.w_bit, group_size: values.q_group_size };
    return new Config({ ...renamed, ...values }, source.location);
  }
  return undefined;
}
