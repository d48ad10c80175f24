import type { Config } from '../../text/config.js';
import { compileModulePattern } from './module-patterns.js';
import { notDecoded } from './subtensors.js';

/** A module's bits and group size, or those of the whole model. */
export type SettingsLookup = (module: string) => Config;

/** `group_size` is −1 for one group in each row. */
export function groupSizeOf(settings: Config, columns: number): number {
  return settings.get('group_size') === -1 ? columns : settings.size('group_size', 128);
}

export function checkWordType(quantization: Config): void {
  const type = quantization.text('pack_dtype', 'int32');
  if (type !== 'int32') throw notDecoded(`its config says pack_dtype ${type}, and only int32 is decoded`);
}

/** In `dynamic`, the first pattern that matches decides. One with `-:` names modules that are not quantized. */
export async function settingsByModule(quantization: Config): Promise<SettingsLookup> {
  const dynamic = quantization.section('dynamic');
  const keys = Object.keys(dynamic.values).filter((key) => !key.startsWith('-:'));
  const rules = await Promise.all(
    keys.map(async (key) => ({
      matches: await compileModulePattern(key.replace(/^\+:/, ''), dynamic),
      settings: quantization.with(dynamic.section(key).values),
    })),
  );
  return (module) => rules.find(({ matches }) => matches(module))?.settings ?? quantization;
}
