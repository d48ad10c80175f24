// ModelOpt names one algorithm for the model or one for each layer, and the codes' type tells which a weight has.
import type { Config } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { CONFIG_GROUPS, nvfp4Weight } from '../compressed/read.js';
import { fp8Weight, isFp8Weight, unblockedTile } from '../fp8/read.js';
import { anyValue, EACH, type KnownKeys } from '../shared/known-keys.js';
import type { Reader } from '../shared/scheme.js';
import { notDecoded, Subtensors } from '../shared/subtensors.js';

const ALGORITHMS = ['FP8', 'FP8_PER_CHANNEL_PER_TOKEN', 'NVFP4', 'W4A16_NVFP4'];

/** There is none where only the KV cache is quantized. */
function algorithmsOf(settings: Config): string[] {
  if (!settings.has('quant_algo')) return [];
  const algorithm = settings.text('quant_algo').toUpperCase();
  if (algorithm !== 'MIXED_PRECISION') return [algorithm];
  const layers = settings.section('quantized_layers');
  return Object.keys(layers.values).map((layer) => layers.section(layer).text('quant_algo').toUpperCase());
}

const SETTINGS: KnownKeys = {
  ...anyValue(
    'quant_algo group_size exclude_modules producer kv_cache_scheme kv_cache_quant_algo kv_cache_quantized_layers',
    'kv_cache_schema_version kv_cache_deployment_supported',
  ),
  has_zero_point: ['false'],
  pre_quant_scale: ['false'],
  quantized_layers: { [EACH]: anyValue('quant_algo group_size') },
  config_groups: CONFIG_GROUPS,
};

export const reader: Reader = {
  knownKeys: { ...SETTINGS, quantization: SETTINGS },

  group(stored, quantization, { floatType }) {
    const settings = quantization.with(quantization.section('quantization').values);
    const other = algorithmsOf(settings).find((algorithm) => !ALGORITHMS.includes(algorithm));
    if (other !== undefined) {
      throw notDecoded(`its config says ModelOpt's ${other}, and only ${listSome(ALGORITHMS, Infinity)} are decoded`);
    }
    const all = [...stored.values()].filter(
      (tensor) => isFp8Weight(tensor) || (tensor.dtype === 'U8' && tensor.name.endsWith('weight')),
    );
    const weights = all.map((codes) => {
      if (!codes.name.endsWith('weight')) throw notDecoded(`${codes.name} holds fused experts, which are not decoded`);
      const subtensors = new Subtensors(stored, codes);
      if (codes.dtype === 'U8') return nvfp4Weight(subtensors, 'weight_scale_2', floatType);
      const scales = subtensors.take('weight_scale');
      return fp8Weight(subtensors, scales, unblockedTile(subtensors, scales), floatType);
    });
    return { weights };
  },
};
