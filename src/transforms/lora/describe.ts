// What `inspect` tells of an adapter. It takes any kind, including those that can be neither merged nor converted.
import type { Checkpoint, GgufCheckpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { ADAPTER_CONFIG_NAME, adapterModules } from '../../checkpoint/training-state.js';
import { plainValue } from '../../containers/gguf/values.js';
import { ALPHA_KEY, INVOCATION_KEY, pairsOf } from '../../formats/gguf/adapter.js';
import { originsOf } from '../../formats/gguf/general.js';
import { groupBy } from '../../group-by.js';
import type { Config } from '../../text/config.js';
import { declaredBase, isFromPeft, readAdapterConfig } from './open.js';
import { peftKind } from './peft.js';

export interface AdapterDescription {
  /** As people know it: `LoRA`, `rsLoRA`, `DoRA`, `aLoRA`, `LoHa` and so on. */
  readonly kind: string;
  /** The usual one. Null for a method that has none. */
  readonly rank: number | null;
  /** Those of modules that differ from it. */
  readonly otherRanks: readonly number[];
  readonly alpha: number | null;
  /** The last part of each changed module's name, once. */
  readonly targets: readonly string[];
  /** The model that it was trained on, if it says. */
  readonly base: string | null;
}

const distinct = <Item>(items: readonly Item[]): Item[] => [...new Set(items)];

function ranksOf(rank: number | undefined, all: readonly number[]): Pick<AdapterDescription, 'rank' | 'otherRanks'> {
  const others = distinct(all).filter((each) => each !== rank);
  return { rank: rank ?? null, otherRanks: others.sort((a, b) => a - b) };
}

function describeGguf(checkpoint: GgufCheckpoint): AdapterDescription {
  const { metadata } = checkpoint;
  const pairs = pairsOf(checkpoint);
  const ranks = pairs.flatMap(({ b }) => b?.shape.at(-1) ?? []);
  const [commonest] = [...groupBy(ranks, String).values()].sort((a, b) => b.length - a.length);
  const alpha = metadata.get(ALPHA_KEY);
  return {
    kind: metadata.has(INVOCATION_KEY) ? 'aLoRA' : 'LoRA',
    ...ranksOf(commonest?.[0], ranks),
    alpha: alpha?.type === 'float32' ? Number(plainValue(alpha)) : null,
    targets: distinct(pairs.map(({ name }) => name.replace(/^blk\.\d+\.|\.weight$/g, ''))).sort(),
    base: originsOf(metadata, 'base_model')[0] ?? null,
  };
}

function peftSettings(config: Config): Omit<AdapterDescription, 'targets' | 'base'> {
  const patterns = config.section('rank_pattern');
  const ranks = Object.keys(patterns.values).map((key) => patterns.size(key));
  return {
    kind: peftKind(config),
    ...ranksOf(config.has('r') ? config.size('r') : undefined, ranks),
    alpha: config.has('lora_alpha') ? config.number('lora_alpha') : null,
  };
}

function mlxSettings(config: Config): Omit<AdapterDescription, 'targets' | 'base'> {
  const type = config.text('fine_tune_type', 'lora');
  if (type === 'full') return { kind: 'full fine-tune', ...ranksOf(undefined, []), alpha: null };
  const parameters = config.section('lora_parameters');
  const rank = parameters.size('rank');
  return { kind: type === 'dora' ? 'DoRA' : 'LoRA', ...ranksOf(rank, []), alpha: rank * parameters.number('scale') };
}

async function describeFolder({ folder, weights }: HfCheckpoint): Promise<AdapterDescription | undefined> {
  if (!(await folder.open(ADAPTER_CONFIG_NAME))) return undefined;
  const { config } = await readAdapterConfig(folder);
  const targets = adapterModules(weights).map((module) => module.replace(/(\.base_layer|\.token_adapter)+$/, ''));
  return {
    ...(isFromPeft(config) ? peftSettings(config) : mlxSettings(config)),
    targets: distinct(targets.map((module) => module.replace(/.*\./, ''))).sort(),
    base: declaredBase(config) ?? null,
  };
}

/** Undefined for weights without their config. */
export async function describeAdapter(checkpoint: Checkpoint): Promise<AdapterDescription | undefined> {
  return checkpoint.dialect === 'gguf' ? describeGguf(checkpoint) : describeFolder(checkpoint);
}
