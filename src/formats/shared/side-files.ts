// The files of a folder of safetensors: its shards, its index, and the side files that are copied from the source.
import path from 'node:path';
import type { Checkpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { openSideFiles, openSubfolders } from '../../checkpoint/side-files.js';
import { sniff } from '../../checkpoint/sniff.js';
import { ADAPTER_CONFIG_NAME, isAdapter } from '../../checkpoint/training-state.js';
import { quantizationSign, refuseUndecodable } from '../../checkpoint/undecoded.js';
import {
  INDEX_NAME,
  type SafetensorsMetadata,
  safetensorsHeader,
  shardIndexBytes,
  shardName,
} from '../../containers/safetensors.js';
import type { Warning } from '../../errors.js';
import type { Destination } from '../../io/output/destination.js';
import type { Source } from '../../io/source.js';
import { copiedFile, fillShards, literalFile, type PlannedFile } from '../../plan/plan.js';
import { isSettingsFile, ROTATED } from '../../quant/read.js';
import { type TypedTensor, tensorBytes } from '../../tensor/draft.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { CONFIG_NAME } from '../../text/config.js';
import { lfsPointerError } from '../../text/decode.js';

/**
 * Shards filled in the order given, and a fresh index. Each group of tensors stays in one shard.
 * With `mlxParameters` the shards and the index are mlx-lm's.
 */
export function planShards(
  groups: readonly (readonly TypedTensor[])[],
  metadata: SafetensorsMetadata,
  limit: number,
  mlxParameters?: number,
): PlannedFile[] {
  const bytesOf = (group: readonly TypedTensor[]): number => group.reduce((sum, each) => sum + tensorBytes(each), 0);
  const shards = fillShards(groups, bytesOf, limit, mlxParameters === undefined ? 'before' : 'after');
  const files = shards.map((members, index) => ({
    name: shardName(index, shards.length),
    ...safetensorsHeader(metadata, members.flat()),
  }));
  return groups.length === 0 ? files : [...files, literalFile(INDEX_NAME, shardIndexBytes(files, mlxParameters))];
}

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

/** An output of one file has no side files, and without their settings rotated weights would pass for plain ones. */
export function singleFile(
  checkpoint: Checkpoint,
  destination: Destination,
  metadata: SafetensorsMetadata,
  tensors: readonly TypedTensor[],
): PlannedFile {
  if (checkpoint.quantization?.method === ROTATED)
    refuseUndecodable(checkpoint, 'Write a folder, which keeps those settings.');
  return { name: path.basename(destination.path), ...safetensorsHeader(metadata, tensors.flatMap(storedTensors)) };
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
