import { type GgufMetadata, metadataString } from '../containers/gguf/values.js';
import { unlessFault, WeightsmithError } from '../errors.js';
import { type Config, textConfig } from '../text/config.js';
import { afmoe } from './afmoe.js';
import { apertus } from './apertus.js';
import { bert, distilbert, roberta, xlmRoberta } from './bert.js';
import { cohere2 } from './cohere2.js';
import { cohere2Moe } from './cohere2-moe.js';
import { dbrx } from './dbrx.js';
import { deepseekV2, deepseekV3, deepseekV32 } from './deepseek.js';
import { embeddingGemma } from './embedding-gemma.js';
import { ernie45, ernie45Moe } from './ernie.js';
import { exaone4 } from './exaone4.js';
import { falconH1 } from './falcon-h1.js';
import { gemma2 } from './gemma2.js';
import { gemma3 } from './gemma3.js';
import { gemma4, gemma4Unified } from './gemma4.js';
import { glm4Moe, glm4MoeLite, glmMoeDsa } from './glm-moe.js';
import { glm4, glm4v } from './glm4.js';
import { glm5Next } from './glm5-next.js';
import { gptOss } from './gpt-oss.js';
import { gpt2 } from './gpt2.js';
import { granite, graniteMoe } from './granite.js';
import { granite4Dense, granite4Hybrid, granite4Moe } from './granite4.js';
import { hunyuanDense, hy3 } from './hunyuan.js';
import { jamba } from './jamba.js';
import { kimiLinear } from './kimi-linear.js';
import { laguna } from './laguna.js';
import { lfm2, lfm2Moe } from './lfm2.js';
import { llama } from './llama.js';
import { llama4 } from './llama4.js';
import { mamba2 } from './mamba2.js';
import { mellum } from './mellum.js';
import { minicpm3 } from './minicpm3.js';
import { minimaxM2 } from './minimax.js';
import { ministral3, mistral3 } from './mistral3.js';
import { mistral4 } from './mistral4.js';
import { mixtral } from './mixtral.js';
import { modernBert } from './modernbert.js';
import { museGlimmer } from './muse-glimmer.js';
import { nemotronH, nemotronHMoe } from './nemotron-h.js';
import { nomicBert } from './nomic-bert.js';
import { olmo2, olmo3 } from './olmo.js';
import { olmoe } from './olmoe.js';
import { phi3 } from './phi3.js';
import { qwen2Vl, qwen3Vl, qwen3VlMoe } from './qwen-vl.js';
import { qwen2 } from './qwen2.js';
import { qwen2Moe } from './qwen2-moe.js';
import { qwen3, qwen3Moe } from './qwen3.js';
import { qwen3Reranker } from './qwen3-reranker.js';
import { qwen4Exp } from './qwen4-exp.js';
import { qwen3Next, qwen35, qwen35Moe } from './qwen35.js';
import { REFUSED_FAMILIES } from './refused.js';
import { seedOss } from './seed-oss.js';
import type { Architecture } from './shared/architecture.js';
import { StoredSettings } from './shared/settings.js';
import { smollm3 } from './smollm3.js';
import { starcoder2 } from './starcoder2.js';

export const ARCHITECTURES: readonly Architecture[] = [
  llama,
  gpt2,
  mixtral,
  qwen2,
  qwen3,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  qwen3Next,
  qwen4Exp,
  gemma2,
  kimiLinear,
  glm5Next,
  gemma3,
  gemma4,
  gemma4Unified,
  museGlimmer,
  phi3,
  dbrx,
  gptOss,
  mistral3,
  ministral3,
  qwen2Vl,
  qwen3Vl,
  qwen3VlMoe,
  llama4,
  deepseekV3,
  glm4MoeLite,
  deepseekV2,
  deepseekV32,
  glm4Moe,
  glmMoeDsa,
  mistral4,
  minicpm3,
  nemotronH,
  nemotronHMoe,
  lfm2,
  lfm2Moe,
  granite,
  graniteMoe,
  granite4Hybrid,
  granite4Dense,
  granite4Moe,
  mamba2,
  falconH1,
  jamba,
  olmo2,
  olmo3,
  cohere2,
  glm4,
  glm4v,

  smollm3,
  seedOss,
  exaone4,
  apertus,
  starcoder2,
  minimaxM2,
  laguna,
  ernie45,
  ernie45Moe,
  hunyuanDense,
  hy3,
  cohere2Moe,
  afmoe,
  mellum,
  olmoe,
  qwen2Moe,
  bert,
  roberta,
  xlmRoberta,
  distilbert,
  modernBert,
  nomicBert,
  embeddingGemma,
  qwen3Reranker,
];

/** What a config calls its model: `model_type`, or failing that its class. */
export function declaredType(config: Config): string | undefined {
  const classes = config.get('architectures');
  const name = config.get('model_type') ?? (Array.isArray(classes) ? classes[0] : undefined);
  return typeof name === 'string' ? name : undefined;
}

/** The same for a model type and its classes: `qwen3_moe` and `Qwen3MoeForCausalLM` both give `qwen3moe`. */
function stemOf(name: string): string {
  const stem = name.replace(/(ForCausalLM|ForConditionalGeneration|LMHeadModel|Model)$/, '');
  return stem.toLowerCase().replaceAll('_', '');
}

/** The first family that `fits`, or else the first that has no such test. */
function chosen(families: readonly Architecture[], fits: (family: Architecture) => boolean | undefined) {
  if (families.length <= 1) return families[0];
  // A fault in the settings is reported once the model is read.
  const verdicts = families.map((family) => unlessFault(() => fits(family)));
  return families[verdicts.indexOf(true)] ?? families[verdicts.indexOf(undefined)] ?? families[0];
}

function familiesOfType(config: Config, families: readonly Architecture[]): readonly Architecture[] {
  const stem = stemOf(declaredType(config) ?? '');
  return families.filter(({ modelTypes }) => modelTypes.map(stemOf).includes(stem));
}

function wrappedFamilies(config: Config): readonly Architecture[] {
  const stem = stemOf(declaredType(config) ?? '');
  const held = ARCHITECTURES.filter(({ wrappers }) => wrappers?.map(stemOf).includes(stem));
  const text = unlessFault(() => config.section('text_config'));
  return text && declaredType(text) ? familiesOfType(text, held) : held.slice(0, 1);
}

export function architectureOfConfig(config: Config): Architecture | undefined {
  const families = [...familiesOfType(config, ARCHITECTURES), ...wrappedFamilies(config)];
  return chosen(families, ({ fitsConfig }) => fitsConfig?.(textConfig(config)));
}

export function architectureOfGguf(
  metadata: GgufMetadata,
  hasTensor: (name: string) => boolean,
): Architecture | undefined {
  const name = metadataString(metadata, 'general.architecture');
  const families = ARCHITECTURES.filter(({ gguf }) => gguf === name);
  return chosen(families, ({ gguf, fitsGguf }) =>
    fitsGguf?.(new StoredSettings(metadata, gguf, 'the GGUF'), hasTensor, metadata),
  );
}

/** `name` is a `model_type`, or a name in GGUF. */
function refusedFamily(name: string) {
  return REFUSED_FAMILIES.find(({ modelTypes, gguf }) => [...modelTypes, ...gguf].map(stemOf).includes(stemOf(name)));
}

/** Continues a sentence that starts with the model's location. */
function whyUnconverted(name: string): string {
  const refused = refusedFamily(name);
  if (!refused) return `has the unknown architecture "${name}"`;
  return `is ${refused.label} ("${name}"), which is not converted, since ${refused.reason}`;
}

const SEE_LIST = '`weightsmith list architectures` shows what converts to GGUF and MLX.';

export function unknownModelType(location: string, name = ''): WeightsmithError {
  const forward = "For a GGUF, run llama.cpp's convert_hf_to_gguf.py, and then `weightsmith quantize` on its output.";
  const instead = 'As safetensors, it can still be cast and resharded.';
  const advice = refusedFamily(name)?.gguf.length === 0 ? instead : `${forward} ${instead}`;
  const message = `${location} ${whyUnconverted(name)}. ${advice} ${SEE_LIST}`;
  return new WeightsmithError('unknown-architecture', message);
}

export function unknownGgufArchitecture(location: string, name = ''): WeightsmithError {
  const message = `${location} ${whyUnconverted(name)}. \`weightsmith quantize\` still takes it. ${SEE_LIST}`;
  return new WeightsmithError('unknown-architecture', message);
}
