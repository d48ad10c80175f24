// What each method's settings may hold, by its libraries' sources. Anything else may change what the weights mean.
import type { Warning } from '../../errors.js';
import type { Config } from '../../text/config.js';
import { isJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';

/** Any value, one of some words, or an object with keys of its own. */
type Known = 'any' | readonly string[] | Keys;

interface Keys {
  readonly [key: string]: Known;
}

/** Stands for every key whose value is an object or a flag: the names of modules and groups. */
const EACH = '*';

/** Keys that a decoder reads and checks itself, or that only tell how the codes were chosen or are run. */
const anyValue = (...lines: string[]): Keys =>
  Object.fromEntries(lines.flatMap((line) => line.split(' ')).map((key) => [key, 'any']));

/** Which modules are quantized shows in the tensors. */
const COMMON = anyValue(
  'quant_method modules_to_not_convert modules_to_convert ignored_layers ignore exclude_modules',
  'dequantize transformers_version',
);

const AUTO_ROUND_LAYER = anyValue(
  'bits group_size sym data_type scale_dtype act_bits act_data_type act_group_size act_sym act_dynamic',
);

/** AutoRound leaves these in the GPTQ and AWQ models that it exports too. */
const AUTO_ROUND_TUNING = anyValue(
  'autoround_version provider amp batch_size train_bs dataset iters lr minmax_lr nsamples n_samples seqlen seed',
  'enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input enable_alg_ext',
  'gradient_accumulate_steps low_gpu_mem_usage scale_dtype supported_types quant_block_list to_quant_block_names',
  'block_name_to_quantize modules_in_block_to_quantize static_kv_dtype static_kv_granularity',
  'static_attention_dtype static_attention_granularity',
);

const GPTQMODEL = anyValue('bits group_size desc_act sym lm_head method meta pack_dtype pack_impl activation');

const GPTQ_MODULE: Keys = {
  ...GPTQMODEL,
  ...AUTO_ROUND_TUNING,
  ...AUTO_ROUND_LAYER,
  ...anyValue(
    'format checkpoint_format is_marlin_format static_groups true_sequential act_group_aware mse gptaq foem hessian',
    'damp_percent damp_auto_increment fallback model_name_or_path model_file_base_name tokenizer pad_token_id backend',
    'use_cuda_fp16 use_exllama disable_exllama exllama_config max_input_length model_seqlen cache_block_outputs',
    'module_name_preceding_first_block',
  ),
  data_type: ['int'],
};

const AWQ_MODULE: Keys = {
  ...GPTQ_MODULE,
  ...anyValue('w_bit q_group_size zero_point version do_fuse fuse_max_seq_len modules_to_fuse'),
};

const FP8_FORMATS = ['e4m3', 'e4m3fn', 'e5m2', 'float8_e4m3', 'float8_e4m3fn', 'float8_e5m2', 'fp8'];

const FP8_MODULE: Keys = {
  ...GPTQMODEL,
  ...anyValue('weight_block_size weight_scale_semantics activation_scale_ub'),
  activation_scheme: ['dynamic', 'static'],
  kv_cache_scheme: ['dynamic', 'static'],
  weight_scale_method: ['tensor', 'row', 'block'],
  scale_fmt: ['float', 'ue8m0'],
  fmt: FP8_FORMATS,
  format: FP8_FORMATS,
  checkpoint_format: FP8_FORMATS,
};

const COMPRESSED_WEIGHTS: Keys = {
  ...anyValue('num_bits type symmetric group_size block_structure observer observer_kwargs scale_dtype zp_dtype'),
  strategy: ['tensor', 'channel', 'group', 'block', 'tensor_group'],
  actorder: ['group', 'dynamic', 'weight', 'static', 'true', 'false'],
  dynamic: ['false'],
};

const CONFIG_GROUPS: Keys = {
  [EACH]: { ...anyValue('targets format input_activations output_activations'), weights: COMPRESSED_WEIGHTS },
};

const MODELOPT: Keys = {
  ...anyValue(
    'quant_algo group_size exclude_modules producer kv_cache_scheme kv_cache_quant_algo kv_cache_quantized_layers',
    'kv_cache_schema_version kv_cache_deployment_supported',
  ),
  has_zero_point: ['false'],
  pre_quant_scale: ['false'],
  quantized_layers: { [EACH]: anyValue('quant_algo group_size') },
  config_groups: CONFIG_GROUPS,
};

const MLX_MODULE = anyValue('bits group_size mode');

const withOverrides = (module: Keys): Keys => ({ ...module, dynamic: { [EACH]: module } });

const BY_METHOD: Readonly<Record<string, Keys>> = {
  'auto-round': {
    ...withOverrides(GPTQ_MODULE),
    ...anyValue('packing_format data_type'),
    extra_config: { [EACH]: AUTO_ROUND_LAYER },
  },
  awq: withOverrides(AWQ_MODULE),
  bitsandbytes: {
    ...anyValue(
      'load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage',
      'bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight llm_int8_skip_modules',
      'llm_int8_threshold',
    ),
    bnb_4bit_quant_type: ['fp4', 'nf4'],
  },
  'compressed-tensors': {
    ...anyValue(
      'format version kv_cache_scheme global_compression_ratio sparsity_config run_compressed use_optimized_inference',
    ),
    quantization_status: ['initialized', 'calibration', 'frozen', 'compressed', 'decompressed'],
    config_groups: CONFIG_GROUPS,
  },
  fbgemm_fp8: FP8_MODULE,
  fp8: { ...AUTO_ROUND_TUNING, ...withOverrides(FP8_MODULE) },
  gptq: withOverrides(GPTQ_MODULE),
  mlx: { ...MLX_MODULE, [EACH]: MLX_MODULE },
  modelopt: { ...MODELOPT, quantization: MODELOPT },
  mxfp4: {},
};

/** Writers spell an option that is off as null, or leave it empty. */
export function isUnset(value: unknown): boolean {
  if (value === null || value === undefined || value === '') return true;
  return typeof value === 'object' && Object.values(value).every(isUnset);
}

function unknownIn(value: unknown, known: Known | undefined, path: string): string[] {
  if (known === 'any' || isUnset(value)) return [];
  if (known === undefined) return [path];
  const shown = `${path} = ${JSON.stringify(value).slice(0, 80)}`;
  if (Array.isArray(known)) return known.includes(String(value).toLowerCase()) ? [] : [shown];
  if (!isJsonObject(value)) return typeof value === 'boolean' ? [] : [shown];
  const keys = known as Keys;
  return Object.entries(value).flatMap(([key, inner]) => {
    const namesModule = isJsonObject(inner) || (typeof inner === 'boolean' && /\.|^(lm_head|wte|wpe)$/.test(key));
    const rule = Object.hasOwn(keys, key) ? keys[key] : namesModule ? keys[EACH] : undefined;
    return unknownIn(inner, rule, path === '' ? key : `${path}.${key}`);
  });
}

export function unknownKeyWarnings(method: string, settings: Config): Warning[] {
  const unknown = unknownIn(settings.values, { ...COMMON, ...BY_METHOD[method] }, '');
  if (unknown.length === 0) return [];
  const found = `${settings.location} has ${listSome(unknown, 20)}, which is not known for ${method}`;
  const risk = 'The weights are read without it, so their values are wrong if it changes how they are stored';
  return [
    { code: 'unknown-quantization-key', message: `${found}. ${risk}. Check the output, or use the float model.` },
  ];
}
