import { WeightsmithError } from '../errors.js';
import { mlxQuantization } from '../quant/mlx/read.js';
import { Config } from '../text/config.js';
import { isJsonObject } from '../text/json.js';
import { type Checkpoint, type HfCheckpoint, locationOf } from './checkpoint.js';

/** Companions that only a quantized weight has. */
const QUANTIZED_SUBTENSOR =
  /(\.(qweight|qzeros|absmax|SCB|pre_quant_scale|weight_(packed|scale|scale_2|global_scale|zero_point))|_scale_inv|_proj_blocks)$/;

/**
 * Says how a model shows itself to be quantized in a way that is not decoded here, if it does. Such weights mean nothing without their
 * companions, so they can be copied but not cast one tensor at a time.
 */
export function quantizationSign({ config, weights, quantization, hasSideFiles }: Checkpoint): string | undefined {
  // A file that stands alone names each tensor's type in its header.
  if (!hasSideFiles) return undefined;
  if (quantization?.refusal) return quantization.refusal;
  for (const key of quantization ? [] : ['quantization_config', 'quantization']) {
    const section = config instanceof Config ? config.get(key) : undefined;
    if (!isJsonObject(section) || mlxQuantization(config)) continue;
    return typeof section.quant_method === 'string'
      ? `its config says ${section.quant_method}`
      : `its config has ${key}`;
  }
  for (const name of weights.keys()) {
    const isMlxScale = name.endsWith('.scales') && weights.get(name.replace(/scales$/, 'weight'))?.dtype === 'U32';
    if (isMlxScale || QUANTIZED_SUBTENSOR.test(name)) return `it has ${name}, which its config does not explain`;
  }
  return undefined;
}

export function refuseUndecodable(checkpoint: Checkpoint, remedy: string): void {
  const sign = quantizationSign(checkpoint);
  if (!sign) return;
  throw new WeightsmithError('unsupported', `${locationOf(checkpoint)} cannot be dequantized: ${sign}. ${remedy}`);
}

/** For a cast from F32, which would take a published format's scales with it. */
export function refuseCastingScales(checkpoint: HfCheckpoint): void {
  const subtensors = [...checkpoint.weights.values()].flatMap(({ extents, subtensors = [] }) =>
    extents ? subtensors : [],
  );
  const scale = subtensors.find(({ dtype }) => dtype === 'F32');
  const sign = quantizationSign(checkpoint) ?? (scale && `it has ${scale.name}`);
  if (!sign) return;
  const message = `${locationOf(checkpoint)} is quantized (${sign}). Its format needs its F32 scales as they are.`;
  throw new WeightsmithError('unsupported', message);
}
