// Settings that differ by module, and those that GPTQModel and AutoRound write under several methods.
import { WeightsmithError } from '../../errors.js';
import type { Config } from '../../text/config.js';
import { anyValue, EACH, type KnownKeys } from './known-keys.js';
import { notDecoded } from './subtensors.js';

type ModuleTest = (module: string) => boolean;

/** Matches from the start of a name, as Python's `re.match` does, but in linear time. */
export async function compileModulePattern(pattern: string, { location }: Config): Promise<ModuleTest> {
  const { RE2JS } = await import('re2js');
  try {
    const expression = RE2JS.compile(pattern);
    return (module) => expression.matcher(module).lookingAt();
  } catch {
    const shown = pattern.slice(0, 80);
    if (/\(\?<?[=!]|\\[1-9]/.test(pattern)) {
      throw notDecoded(`its config picks modules by ${shown}, and lookaround and backreferences are not read`);
    }
    throw new WeightsmithError('bad-config', `${location} has the pattern ${shown}, which is not valid. Mend it.`);
  }
}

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

export const AUTO_ROUND_LAYER = anyValue(
  'bits group_size sym data_type scale_dtype act_bits act_data_type act_group_size act_sym act_dynamic',
);

/** AutoRound leaves these in the GPTQ and AWQ models that it exports too. */
export const AUTO_ROUND_TUNING = anyValue(
  'autoround_version provider amp batch_size train_bs dataset iters lr minmax_lr nsamples n_samples seqlen seed',
  'enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input enable_alg_ext',
  'gradient_accumulate_steps low_gpu_mem_usage scale_dtype supported_types quant_block_list to_quant_block_names',
  'block_name_to_quantize modules_in_block_to_quantize static_kv_dtype static_kv_granularity',
  'static_attention_dtype static_attention_granularity',
);

export const GPTQMODEL = anyValue('bits group_size desc_act sym lm_head method meta pack_dtype pack_impl activation');

export const GPTQ_MODULE: KnownKeys = {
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

export const withOverrides = (module: KnownKeys): KnownKeys => ({ ...module, dynamic: { [EACH]: module } });
