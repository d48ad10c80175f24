// compressed-tensors' config: groups of modules, each with a scheme for its weights.
import type { Config } from '../../models/config.js';
import { compileModulePattern } from './module-patterns.js';
import { notDecoded } from './parts.js';

const FORMATS = [
  'pack-quantized',
  'int-quantized',
  'float-quantized',
  'naive-quantized',
  'nvfp4-pack-quantized',
  'mxfp4-pack-quantized',
];

/** Gives the `weights` section that applies to a module. */
type SchemeLookup = (module: string) => Config | undefined;

function refuseOtherCompression(quantization: Config): void {
  const sparsity = quantization.section('sparsity_config').text('format', 'dense');
  if (sparsity !== 'dense') throw notDecoded(`its config says compressed-tensors' ${sparsity}, which is not decoded`);
  if (Object.keys(quantization.section('transform_config').section('config_groups').values).length > 0) {
    throw notDecoded("its config has compressed-tensors' transform_config, whose rotations are not undone");
  }
}

function checkFormat(group: Config, quantization: Config): void {
  const format = group.text('format', quantization.text('format', 'dense'));
  if (!FORMATS.includes(format)) {
    throw notDecoded(`its config says compressed-tensors' ${format} format, which is not decoded`);
  }
}

function targetsOf(group: Config): string[] {
  const targets = group.get('targets') ?? [];
  if (Array.isArray(targets) && targets.every((target) => typeof target === 'string')) return targets;
  throw group.fault('targets', 'a list of names');
}

/** As in the library, a module's name beats the patterns, which are tried in sorted order and beat its class. */
export async function schemesByModule(quantization: Config): Promise<SchemeLookup> {
  refuseOtherCompression(quantization);
  const section = quantization.section('config_groups');
  const groups = Object.keys(section.values)
    .map((key) => section.section(key))
    .filter((group) => group.has('weights'));
  for (const group of groups) checkFormat(group, quantization);
  if (groups.length <= 1) return () => groups[0]?.section('weights');

  const byTarget = new Map(groups.flatMap((group) => targetsOf(group).map((each) => [each, group.section('weights')])));
  const patterns = await Promise.all(
    [...byTarget.keys()]
      .filter((target) => target.startsWith('re:'))
      .sort()
      .map(async (target) => ({ target, matches: await compileModulePattern(target.slice(3), section) })),
  );
  return (module) => {
    const className = /(^|\.)embed_tokens$/.test(module) ? 'Embedding' : 'Linear';
    const pattern = patterns.find(({ matches }) => matches(module));
    return byTarget.get(module) ?? byTarget.get(pattern?.target ?? className);
  };
}
