// One small weight for each published layout: the library that packs it, its quantization_config and its type here.

import { readValues } from '../../../dist/index.js';
import { Kernels } from '../../../dist/kernels/kernels.js';
import { sha256 } from '../../support/models.js';

export const WEIGHT = 'layer.up_proj.weight';

const kernels = new Kernels();

function gptq(type, bits, settings, shape = [32, 64]) {
  const config = { quant_method: 'gptq', bits, group_size: 32, sym: false, desc_act: false, ...settings };
  return { packer: 'gptq', type: `${type}_F16`, shape, config };
}

function awq(type, group, shape) {
  const config = { quant_method: 'awq', bits: 4, group_size: group, zero_point: true, version: 'gemm' };
  return { packer: 'awq', type, shape, config };
}

function autoRound(packing, bits, settings) {
  const config = { quant_method: 'auto-round', packing_format: packing, bits, group_size: 32, sym: false, ...settings };
  return { packer: 'auto-round', type: `GPTQ${bits}_F16`, shape: [32, 64], config };
}

function compressed(type, format, weights, shape = [12, 64]) {
  const config_groups = { group_0: { targets: ['Linear'], weights } };
  const config = { quant_method: 'compressed-tensors', format: `${format}-quantized`, config_groups };
  return { packer: 'compressed', type: `${type}_BF16`, shape, config };
}

const floats = (packer, type, config, shape = [8, 64]) => ({ packer, type: `${type}_BF16`, shape, config });
const ints = (bits, strategy, rest) => ({ type: 'int', num_bits: bits, strategy, ...rest });
const groups = (bits, rest) => ints(bits, 'group', { group_size: 32, ...rest });
const fp8 = (strategy, rest) => ({ type: 'float', num_bits: 8, strategy, ...rest });
const fp4 = (strategy, size, rest) => ({ type: 'float', num_bits: 4, strategy, group_size: size, ...rest });
const blocks = (rest) => ({ quant_method: 'fp8', weight_block_size: [4, 32], ...rest });
const modelopt = (algorithm) => ({ quant_method: 'modelopt', quant_algo: algorithm });
const inverse = (method, rest) =>
  floats('gptqmodel-fp8', 'FP8_E4M3', {
    quant_method: 'fp8',
    format: 'float8_e4m3fn',
    weight_scale_method: method,
    weight_scale_semantics: 'inverse',
    ...rest,
  });
const V2 = { checkpoint_format: 'gptq_v2' };
const ASYMMETRIC = { symmetric: false };

export const CASES = {
  'gptq 2': gptq('GPTQ2', 2),
  'gptq 3': gptq('GPTQ3', 3),
  'gptq 4': gptq('GPTQ4', 4),
  'gptq 8': gptq('GPTQ8', 8),
  'gptq v2': gptq('GPTQ4', 4, V2),
  'gptq v1 from GPTQModel': gptq('GPTQ4', 4, { meta: { quantizer: ['gptqmodel:7.7.0'] } }),
  'gptq symmetric': gptq('GPTQ4', 4, { sym: true }),
  'gptq whole rows': gptq('GPTQ4', 4, { group_size: -1, desc_act: true }, [8, 64]),
  'gptq short last group': gptq('GPTQ4', 4, { group_size: 64 }, [8, 96]),
  'gptq groups of 16': gptq('GPTQ4_ODD', 4, { group_size: 16 }, [8, 64]),
  'gptq act-order': gptq('GPTQ4_ACT', 4, { desc_act: true }, [8, 64]),
  'gptq 3 act-order v2': gptq('GPTQ3_ACT', 3, { desc_act: true, ...V2 }),
  awq: awq('AWQ4_F16', 32, [32, 64]),
  'awq groups of 8': awq('AWQ4_ODD_F16', 8, [32, 24]),
  'auto-round 4': autoRound('auto_round:auto_gptq', 4, { sym: true }),
  'auto-round 2': autoRound('auto_round:auto_gptq', 2),
  'auto-round 3, zeros as they are': autoRound('auto_round', 3),
  'packed 4': compressed('INT4', 'pack', groups(4)),
  'packed 4 asymmetric': compressed('INT4', 'pack', groups(4, ASYMMETRIC)),
  'packed 3 asymmetric': compressed('INT3', 'pack', groups(3, ASYMMETRIC)),
  'packed 8 by channel': compressed('INT8', 'pack', ints(8, 'channel', ASYMMETRIC)),
  'packed 4 padded': compressed('INT4_ODD', 'pack', ints(4, 'channel'), [6, 43]),
  'packed 4 by tensor': compressed('INT4', 'pack', ints(4, 'tensor', ASYMMETRIC)),
  'packed 4 act-order': compressed('INT4_ACT', 'pack', groups(4, { actorder: 'group', ...ASYMMETRIC })),
  'packed 4 stacked': compressed('INT4', 'pack', groups(4), [3, 5, 64]),
  'int 8': compressed('INT8', 'int', ints(8, 'channel')),
  'naive 4 asymmetric': compressed('INT8', 'naive', groups(4, ASYMMETRIC)),
  'float by tensor': compressed('FP8_E4M3', 'float', fp8('tensor')),
  'float by channel': compressed('FP8_E4M3', 'float', fp8('channel')),
  'float by block': compressed('FP8_E4M3', 'float', fp8('block', { block_structure: [8, 16] }), [12, 41]),
  'compressed nvfp4': compressed('NVFP4', 'nvfp4-pack', fp4('tensor_group', 16, { scale_dtype: 'float8_e4m3fn' })),
  'compressed mxfp4': compressed('MXFP4', 'mxfp4-pack', fp4('group', 32, { scale_dtype: 'uint8' })),
  'fp8 blocks': floats('fp8', 'FP8_E4M3', blocks()),
  'fp8 exponents': floats('fp8', 'FP8_E4M3', blocks({ scale_fmt: 'ue8m0' })),
  'fp8 e5m2': floats('fp8', 'FP8_E5M2', blocks({ fmt: 'e5m2' })),
  'fp8 stacked': floats('fp8', 'FP8_E4M3', blocks(), [2, 8, 64]),
  'fp8 short blocks': floats('modelopt-fp8', 'FP8_E4M3', blocks(), [10, 43]),
  'GPTQModel fp8 rows': inverse('row'),
  'GPTQModel fp8 tensor': inverse('tensor'),
  'GPTQModel fp8 blocks': inverse('block', { weight_block_size: [4, 32] }),
  fbgemm: floats('modelopt-fp8', 'FP8_E4M3', { quant_method: 'fbgemm_fp8' }),
  'modelopt fp8': floats('modelopt-fp8', 'FP8_E4M3', modelopt('FP8')),
  'modelopt nvfp4': floats('modelopt-nvfp4', 'NVFP4', modelopt('NVFP4')),
  'gpt-oss': { ...floats('gpt-oss', 'MXFP4_T', { quant_method: 'mxfp4' }, [2, 6, 96]), name: 'experts.down_proj' },
  'bitsandbytes int8': floats('int8', 'BNB_INT8', { quant_method: 'bitsandbytes', load_in_8bit: true }, [8, 43]),
  'mlx mxfp4': floats('mlx', 'MXFP4', { group_size: 32, bits: 4, mode: 'mxfp4' }),
};

function rounded(values, floatType) {
  const { at } = kernels.reserve({ at: values.byteLength });
  kernels.floats(at, values.length).set(values);
  kernels.roundTo(floatType, at, values.length);
  return kernels.floats(at, values.length);
}

/** Each weight's shape, and a hash of its values in a float type. Zeros lose their sign, which grids do not keep. */
export async function valueDigests(location, floatType = 'F32') {
  const digestOf = ({ shape, values }) => {
    const unsigned = rounded(values, floatType).map((value) => value + 0);
    return `${shape.join('x')} ${sha256(unsigned).slice(0, 16)}`;
  };
  return Object.fromEntries([...(await readValues(location))].map(([name, tensor]) => [name, digestOf(tensor)]));
}
