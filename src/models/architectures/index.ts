import { WeightsmithError } from '../../errors.js';
import type { Architecture } from '../architecture.js';
import type { Config } from '../config.js';
import { gpt2 } from './gpt2.js';
import { llama } from './llama.js';

const ARCHITECTURES: readonly Architecture[] = [llama, gpt2];

/** What a config calls its model: `model_type`, or failing that its class. */
export function declaredType(config: Config): string | undefined {
  const classes = config.get('architectures');
  const name = config.get('model_type') ?? (Array.isArray(classes) ? classes[0] : undefined);
  return typeof name === 'string' ? name : undefined;
}

export function architectureOfConfig(config: Config): Architecture | undefined {
  const name = declaredType(config) ?? '';
  return ARCHITECTURES.find(
    ({ modelTypes, classes }) => modelTypes.includes(name.toLowerCase()) || classes.includes(name),
  );
}

export function architectureOfGguf(name: string | undefined): Architecture | undefined {
  return ARCHITECTURES.find((architecture) => architecture.gguf === name);
}

export function unknownArchitecture(found: string): WeightsmithError {
  const known = ARCHITECTURES.flatMap((architecture) => architecture.modelTypes).join(', ');
  const instead = 'It can still be inspected, and cast or resharded as safetensors.';
  return new WeightsmithError('unknown-architecture', `${found}. GGUF can be written for: ${known}. ${instead}`);
}
