import type { SensitivityContext } from './context.js';

export interface SensitivityOptions {
  readonly measure?: string;
  readonly llamaCpp?: string;
  readonly timeLimit?: number;
}

/** By name, what each tensor's error is multiplied by to give its cost. */
export async function sensitivitiesFor({ tensors }: SensitivityContext): Promise<ReadonlyMap<string, number>> {
  return new Map(tensors.map(({ name }) => [name, 1]));
}
