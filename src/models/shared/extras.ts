import type { GgufExtras } from './architecture.js';

export function joinExtras(...parts: readonly Partial<GgufExtras>[]): GgufExtras {
  return {
    metadata: parts.flatMap((part) => part.metadata ?? []),
    constants: parts.flatMap((part) => part.constants ?? []),
    warnings: parts.flatMap((part) => part.warnings ?? []),
  };
}

/** For a setting that llama.cpp does not follow, though the model still runs. */
export function ignoredSetting(message: string): Partial<GgufExtras> {
  return { warnings: [{ code: 'setting-ignored', message }] };
}
