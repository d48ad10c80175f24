// Matches a checkpoint to its architecture's table as far as it goes. To a comparison, what is amiss is a finding.
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { type Finder, matchRules } from '../../checkpoint/matching.js';
import type { Model } from '../../checkpoint/model.js';
import { findTableWeight, settleTying } from '../../checkpoint/tying.js';
import { metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import type { Architecture } from '../../models/architecture.js';
import { architectureOfConfig, architectureOfGguf } from '../../models/architectures/index.js';
import { type Config, textConfig } from '../../models/config.js';
import { settleMtpLayers } from '../../models/mtp.js';
import { completeSettings, settingsFromMetadata } from '../../models/settings.js';
import type { WarningLog } from '../job.js';

/** One of the two checkpoints. */
export interface Compared {
  readonly checkpoint: Checkpoint;
  /** Absent without a table. Its matches may be fewer than its rules. */
  readonly model: Model | undefined;
}

interface Identified {
  readonly architecture: Architecture;
  readonly declared: Config;
  readonly find: Finder;
  readonly rows: number | undefined;
}

/** Gives a fault of the input as a value. */
export function orFault<Result>(action: () => Result): Result | WeightsmithError {
  try {
    return action();
  } catch (error) {
    if (error instanceof WeightsmithError) return error;
    throw error;
  }
}

function identifyHf({ config, weights }: HfCheckpoint): Identified | undefined {
  if (config instanceof Error) throw config;
  const architecture = config && architectureOfConfig(config);
  if (!config || !architecture) return undefined;
  const declared = settleMtpLayers(architecture, textConfig(config), weights.keys()).config;
  const { embedding } = settleTying(architecture, declared, weights);
  const find: Finder = (name) =>
    name === architecture.embedding ? embedding : findTableWeight(architecture, weights, name);
  return { architecture, declared, find, rows: embedding?.shape[0] };
}

function identifyGguf(checkpoint: GgufCheckpoint): Identified | undefined {
  const { metadata, weights } = checkpoint;
  const name = metadataString(metadata, 'general.architecture');
  const architecture = architectureOfGguf(name, Boolean(metadataNumber(metadata, `${name}.expert_count`)));
  if (!architecture) return undefined;
  const declared = settingsFromMetadata(architecture, metadata, locationOf(checkpoint));
  return {
    architecture,
    declared,
    find: (each) => weights.get(each),
    rows: weights.get('token_embd.weight')?.shape[0],
  };
}

function partialModel(checkpoint: Checkpoint): Model | undefined {
  const identified = checkpoint.dialect === 'gguf' ? identifyGguf(checkpoint) : identifyHf(checkpoint);
  if (!identified) return undefined;
  const { architecture, declared, find, rows } = identified;
  const config = completeSettings(architecture, declared.with({ vocab_size: rows ?? declared.get('vocab_size') ?? 1 }));
  const rules = architecture.tensors(config).map((rule) => ({ ...rule, optional: true }));
  const dropsAnything = { ...architecture, drops: [{ pattern: /(?:)/, reason: '' }] };
  const { matches } = matchRules(checkpoint, dropsAnything, rules, find);
  const whole = matches.filter(({ rule, weights, fused }) => fused || weights.length === (rule.experts?.count ?? 1));
  return { architecture, dialect: checkpoint.dialect, config, matches: whole, dropped: [], warnings: [] };
}

export function withTable(checkpoint: Checkpoint, warnings: WarningLog): Compared {
  const model = orFault(() => partialModel(checkpoint));
  if (!(model instanceof WeightsmithError)) return { checkpoint, model };
  warnings.add([
    { code: 'compared-by-name', message: `${model.message} Meanwhile, tensors are paired by name alone.` },
  ]);
  return { checkpoint, model: undefined };
}
