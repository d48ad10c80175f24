import type { Checkpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { openSideFiles } from '../../checkpoint/side-files.js';
import { sniff } from '../../checkpoint/sniff.js';
import { openSubfolders } from '../../checkpoint/subfolders.js';
import { ADAPTER_CONFIG_NAME, isAdapter } from '../../checkpoint/training-state.js';
import { quantizationSign, ROTATED, refuseUndecodable } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { copiedFile, literalFile, type PlannedFile } from '../../plan/plan.js';
import { isSettingsFile } from '../../quant/shared/settings-files.js';
import { CONFIG_NAME } from '../../text/config.js';
import { lfsPointerError } from '../../text/lfs.js';

export interface SideFiles {
  readonly files: readonly PlannedFile[];
  readonly warnings: readonly Warning[];
}

/** Git LFS's own limit for a pointer. */
const LARGEST_POINTER_BYTES = 1024;

export async function pointerWarnings(sources: readonly Source[]): Promise<Warning[]> {
  const warnings: Warning[] = [];
  for (const source of sources.filter(({ size }) => size < LARGEST_POINTER_BYTES)) {
    if ((await sniff(source)) === 'lfs-pointer')
      warnings.push({ code: 'lfs-pointer', message: lfsPointerError([source.name]).message });
  }
  return warnings;
}

/** For an output of one file, which has no side files. Without their settings, rotated weights pass for plain ones. */
export function refuseLosingRotation(checkpoint: Checkpoint): void {
  if (checkpoint.dialect === 'gguf' || checkpoint.quantization?.method !== ROTATED) return;
  refuseUndecodable(checkpoint, 'Write a folder, which keeps those settings.');
}

/** Beside that file, transformers looks for the adapter's weights, and fails without them. */
export const STALE_ADAPTER: Warning = {
  code: 'adapter-config',
  message: `Left out ${ADAPTER_CONFIG_NAME}: the result is a whole model, and holds no adapter for transformers to load.`,
};

/** Copies the tokenizer and the like, and writes `configText` as config.json. */
export async function planSideFiles(
  checkpoint: HfCheckpoint,
  configText: string | undefined,
  keepsQuantization = quantizationSign(checkpoint) !== undefined,
): Promise<SideFiles> {
  if (checkpoint.config instanceof Error) throw checkpoint.config;
  const isOutdated = (name: string): boolean => !!checkpoint.quantization && !keepsQuantization && isSettingsFile(name);
  const beside = (await openSideFiles(checkpoint)).filter(({ name }) => name !== CONFIG_NAME && !isOutdated(name));
  const stale = beside.find(({ name }) => name === ADAPTER_CONFIG_NAME && !isAdapter(checkpoint));
  const below = await openSubfolders(checkpoint);
  const sources = [...beside.filter((source) => source !== stale), ...below.sources];
  const config = configText === undefined ? [] : [literalFile(CONFIG_NAME, configText)];
  return {
    files: [...config, ...sources.map((source) => copiedFile(source, source.name))],
    warnings: [...(stale ? [STALE_ADAPTER] : []), ...below.warnings, ...(await pointerWarnings(sources))],
  };
}
