// Quantizers may keep their settings in a file of their own, beside config.json's section or in place of it.
import { isDeepStrictEqual } from 'node:util';
import type { Warning } from '../../errors.js';
import { type Folder, readWhole } from '../../io/source.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { isUnset } from './known-keys.js';

/** Each is looked for only where some tensor has its `sign`. */
const FILES = [
  { name: 'quantize_config.json', method: 'gptq', sign: /\.(qweight|weight_scale_inv)$/ },
  { name: 'quant_config.json', method: 'awq', sign: /\.qweight$/ },
  { name: 'quantization_config.json', method: 'auto-round', sign: /\.qweight$/ },
  { name: 'hf_quant_config.json', method: 'modelopt', sign: /\.weight_scale$/ },
];

/** Those that decide a weight's values, and that no shape would give away. */
const DECISIVE_KEYS = ['sym', 'checkpoint_format', 'packing_format', 'weight_scale_semantics'];

/** Prism's list of the weights that its runtime, and llama.cpp, must rotate the activations for. */
const HADAMARD_FILE = 'hadamard_packing.json';
const ROTATION_KEY = /^(\w*(rotat|hadamard|spinquant|quarot)\w*|transform_config)$/i;

/** They are untrue of a model once it is decoded. */
export const isSettingsFile = (name: string): boolean => FILES.some((file) => file.name === name);

/** Gives each as `quantization_config` would. */
export async function readSettingsFiles(folder: Folder, stored: ReadonlyMap<string, Weight>): Promise<Config[]> {
  const names = [...stored.keys()];
  const found: Config[] = [];
  for (const { name, method, sign } of FILES) {
    const source = names.some((tensor) => sign.test(tensor)) && (await folder.open(name));
    if (!source) continue;
    const values = parseJsonObject(await readWhole(source), source.location);
    const renamed = { quant_method: values.method ?? method, bits: values.w_bit, group_size: values.q_group_size };
    found.push(new Config({ ...renamed, ...values }, source.location));
  }
  return found;
}

/** Transformers reads the section and the quantizer its own file, so the file fills in what the section lacks. */
export function reconciled(section: Config, files: readonly Config[]): { settings: Config; warnings: Warning[] } {
  let settings = section;
  const warnings: Warning[] = [];
  for (const file of files) {
    const stated = DECISIVE_KEYS.filter((key) => file.has(key));
    const disputed = stated.filter((key) => section.has(key) && !isDeepStrictEqual(section.get(key), file.get(key)));
    const lacking = stated.filter((key) => !section.has(key));
    settings = settings.with(Object.fromEntries(lacking.map((key) => [key, file.get(key)])));
    if (disputed.length === 0) continue;
    const message = `${file.location} and ${section.location} disagree on ${listSome(disputed)}. The second is followed. Mend the one that is wrong.`;
    warnings.push({ code: 'quantization-conflict', message });
  }
  return { settings, warnings };
}

/** GPTQModel's `meta` only tells how the model was made. */
function rotationKey(value: unknown): string | undefined {
  if (!isJsonObject(value)) return undefined;
  for (const [key, inner] of Object.entries(value)) {
    if (key === 'meta' || inner === false || isUnset(inner)) continue;
    const found = ROTATION_KEY.test(key) ? key : rotationKey(inner);
    if (found) return found;
  }
  return undefined;
}

/** Says what shows that the weights are in a rotated basis, which only a runtime that knows of it can undo. */
export async function rotationSign(folder: Folder, settings: readonly Config[]): Promise<string | undefined> {
  const key = settings.map(({ values }) => rotationKey(values)).find(Boolean);
  if (key) return `${key} in its quantization settings`;
  const hasFile = folder.names?.includes(HADAMARD_FILE) ?? (await folder.open(HADAMARD_FILE));
  return hasFile ? HADAMARD_FILE : undefined;
}
