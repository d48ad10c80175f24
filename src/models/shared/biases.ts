// The biases that a flag in config.json gives to a model's matrices.

import type { StoredModel } from './architecture.js';
import { inexpressible } from './rope-from-gguf.js';
import { biasOf, optional, type Rule } from './rules.js';

export function biasesOf(matrices: readonly Rule[], onlyWith: string): Rule[] {
  return matrices.map((matrix) => ({ ...optional(biasOf(matrix)), onlyWith }));
}

/** The matrices, and the biases that they have where the config sets `flag`. */
export function withBiases(matrices: readonly Rule[], flag: string): Rule[] {
  return [...matrices, ...biasesOf(matrices, flag)];
}

/**
 * The flag's value for a GGUF. transformers has one for all the matrices of `module`, or for those that are named,
 * where llama.cpp takes each bias that it finds.
 */
export function hasBiases({ stored, tensorNames }: StoredModel, module: string, matrices?: readonly string[]): boolean {
  const parts = matrices?.map((matrix) => `.${module}.${matrix}.`) ?? [`.${module}.`];
  const names = tensorNames.filter((name) => parts.some((part) => name.includes(part)) && !/norm\.\w+$/.test(name));
  const biases = names.filter((name) => name.endsWith('.bias')).length;
  if (biases === 0 || 2 * biases === names.length) return biases > 0;
  throw inexpressible(stored, `goes with biases for only some matrices of ${module}`);
}

export const QKV = ['q_proj', 'k_proj', 'v_proj'];
