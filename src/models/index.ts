import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import { dbrx } from './dbrx.js';
import { gemma3 } from './gemma3.js';
import { gpt2 } from './gpt2.js';
import { llama } from './llama.js';
import { mixtral } from './mixtral.js';
import { phi3 } from './phi3.js';
import { qwen2 } from './qwen2.js';
import { qwen3, qwen3Moe } from './qwen3.js';
import { qwen35, qwen35Moe } from './qwen35.js';
import type { Architecture } from './shared/architecture.js';

export const ARCHITECTURES: readonly Architecture[] = [
  llama,
  gpt2,
  mixtral,
  qwen2,
  qwen3,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  gemma3,
  phi3,
  dbrx,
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

export function architectureOfConfig(config: Config): Architecture | undefined {
  const stem = stemOf(declaredType(config) ?? '');
  return ARCHITECTURES.find(({ modelTypes }) => modelTypes.map(stemOf).includes(stem));
}

/** Two families may have one name in GGUF, and only the experts tell them apart. */
export function architectureOfGguf(name: string | undefined, hasExperts = false): Architecture | undefined {
  const named = ARCHITECTURES.filter((architecture) => architecture.gguf === name);
  const countsExperts = ({ text }: Architecture): boolean => text.settings.some(({ gguf }) => gguf === 'expert_count');
  return named.find((architecture) => countsExperts(architecture) === hasExperts) ?? named[0];
}

export function unknownArchitecture(found: string): WeightsmithError {
  const known = ARCHITECTURES.flatMap((architecture) => architecture.modelTypes).join(', ');
  const instead = 'It can still be inspected, and cast or resharded as safetensors.';
  return new WeightsmithError(
    'unknown-architecture',
    `${found}. GGUF and MLX can be written for: ${known}. ${instead}`,
  );
}
