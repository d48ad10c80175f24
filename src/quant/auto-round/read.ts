// AutoRound's settings: which packing it used, and in `extra_config` the layers that differ.
import type { Config } from '../../text/config.js';
import { awqWeight } from '../awq/read.js';
import { groupGptq } from '../gptq/read.js';
import { anyValue, EACH } from '../shared/known-keys.js';
import type { Reader } from '../shared/scheme.js';
import {
  AUTO_ROUND_LAYER,
  compileModulePattern,
  GPTQ_MODULE,
  type SettingsLookup,
  settingsByModule,
  withOverrides,
} from '../shared/settings.js';
import { notDecoded, subtensorsByCodes } from '../shared/subtensors.js';

/** By `packing_format`. */
const LAYOUTS: ReadonlyMap<string, 'gptq' | 'gptq_v2' | 'awq'> = new Map([
  ['auto', 'gptq'],
  ['auto_round:auto_gptq', 'gptq'],
  ['auto_round:gptq', 'gptq'],
  ['auto_round', 'gptq_v2'],
  ['auto_round:gptqmodel', 'gptq_v2'],
  ['auto_round:auto_awq', 'awq'],
  ['auto_round:awq', 'awq'],
]);

/** Early versions named the packing only in `backend`. */
function layoutOf(quantization: Config): string {
  const early = quantization.text('backend', '').includes('awq') ? 'auto_round:awq' : 'auto';
  const format = quantization.text('packing_format', early).toLowerCase();
  const layout = LAYOUTS.get(format);
  if (layout) return layout;
  throw notDecoded(`its config says auto-round's ${format} packing, and only GPTQ's and AWQ's are decoded`);
}

/** A layer's own name beats the patterns, of which the first that is found anywhere in the name decides. */
async function settingsByLayer(quantization: Config, modules: ReadonlySet<string>): Promise<SettingsLookup> {
  const dynamic = await settingsByModule(quantization);
  const extra = quantization.section('extra_config');
  const patterns = await Promise.all(
    Object.keys(extra.values)
      .filter((key) => !modules.has(key) && Object.keys(extra.section(key).values).length > 0)
      .map(async (key) => ({ key, matches: await compileModulePattern(`.*(?:${key})`, extra) })),
  );
  return (module) => {
    const key = extra.has(module) ? module : patterns.find(({ matches }) => matches(module))?.key;
    const settings = key === undefined ? dynamic(module) : quantization.with(extra.section(key).values);
    const type = settings.text('data_type', 'int');
    if (/^int(_a?sym)?$/.test(type)) return settings.with({ zero_point: !settings.flag('sym', true) });
    throw notDecoded(`its config says auto-round's ${type} for ${module}, and only int is decoded`);
  };
}

export const reader: Reader = {
  knownKeys: {
    ...withOverrides(GPTQ_MODULE),
    ...anyValue('packing_format data_type'),
    extra_config: { [EACH]: AUTO_ROUND_LAYER },
  },

  async group(stored, quantization, model) {
    const layout = layoutOf(quantization);
    const all = subtensorsByCodes(stored, 'qweight');
    const type = quantization.text('data_type', 'int');
    if (all.length === 0)
      throw notDecoded(`its config says auto-round's ${type}, and only packed integers are decoded`);
    const settingsOf = await settingsByLayer(quantization, new Set(all.map(({ module }) => module)));
    if (layout === 'awq')
      return { weights: all.map((subtensors) => awqWeight(subtensors, settingsOf(subtensors.module))) };
    return groupGptq(stored, quantization.with({ checkpoint_format: layout }), model, settingsOf);
  },
};
