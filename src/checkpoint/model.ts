import { metadataString } from '../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { Architecture, TensorRule } from '../models/architecture.js';
import {
  architectureOfConfig,
  architectureOfGguf,
  declaredType,
  unknownArchitecture,
} from '../models/architectures/index.js';
import { CONFIG_NAME, type Config, textConfig } from '../models/config.js';
import { completeSettings, settingsFromMetadata } from '../models/settings.js';
import { counted, listSome } from '../text/phrases.js';
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf, type Weight } from './checkpoint.js';
import { findTableWeight, settleTying } from './tying.js';

export interface Dropped {
  readonly name: string;
  readonly reason: string;
}

/** A checkpoint whose every tensor has been accounted for by its architecture's table. */
export interface Model {
  readonly architecture: Architecture;
  /** With every setting filled in. */
  readonly config: Config;
  readonly matches: readonly { readonly rule: TensorRule; readonly weight: Weight }[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

function missingTensors(
  checkpoint: Checkpoint,
  architecture: Architecture,
  names: readonly string[],
): WeightsmithError {
  const found = `${locationOf(checkpoint)} lacks ${counted(names.length, 'tensor')} that this ${architecture.label} model needs`;
  const remedy = 'Check that the download is complete, and that the config belongs to these weights.';
  return new WeightsmithError('missing-tensor', `${found}: ${listSome(names)}. ${remedy}`);
}

function matchRules(
  checkpoint: Checkpoint,
  architecture: Architecture,
  config: Config,
  find: (rule: TensorRule) => Weight | undefined,
): Pick<Model, 'matches' | 'dropped'> {
  const unclaimed = new Set(checkpoint.weights.values());
  const matches: Model['matches'][number][] = [];
  const missing: string[] = [];
  for (const rule of architecture.tensors(config)) {
    const weight = find(rule);
    if (weight && unclaimed.delete(weight)) matches.push({ rule, weight });
    else if (!rule.optional) missing.push(rule[checkpoint.dialect]);
  }
  if (missing.length > 0) throw missingTensors(checkpoint, architecture, missing);

  const dropped: Dropped[] = [];
  const unexpected: string[] = [];
  for (const { name } of unclaimed) {
    const drop = architecture.drops.find(({ pattern }) => pattern.test(name));
    if (drop) dropped.push({ name, reason: drop.reason });
    else unexpected.push(name);
  }
  if (unexpected.length > 0) {
    const found = `${locationOf(checkpoint)} has ${counted(unexpected.length, 'tensor')} that this ${architecture.label} model has no place for`;
    const remedy = 'Check that the config belongs to these weights, and that adapters are merged.';
    throw new WeightsmithError('unexpected-tensor', `${found}: ${listSome(unexpected)}. ${remedy}`);
  }
  return { matches, dropped };
}

function identify({ config, folder }: HfCheckpoint): { architecture: Architecture; config: Config } {
  if (config instanceof Error) throw config;
  if (!config) throw unknownArchitecture(`${folder.location} has no ${CONFIG_NAME}, so its architecture is unknown`);
  const architecture = architectureOfConfig(config);
  if (!architecture) {
    throw unknownArchitecture(`${config.location} has the unknown architecture "${declaredType(config) ?? ''}"`);
  }
  return { architecture, config: textConfig(config) };
}

export function hfModel(checkpoint: HfCheckpoint): Model {
  const { architecture, config: declared } = identify(checkpoint);
  const tying = settleTying(architecture, declared, checkpoint.weights);
  if (!tying.embedding) throw missingTensors(checkpoint, architecture, [architecture.embedding]);

  const warnings = [...tying.warnings];
  const rows = tying.embedding.shape[0];
  if (declared.has('vocab_size') && declared.get('vocab_size') !== rows) {
    const found = `${CONFIG_NAME} has vocab_size ${declared.get('vocab_size')}, but ${tying.embedding.name} has ${rows} rows`;
    warnings.push({ code: 'vocabulary-size', message: `${found}. The rows count.` });
  }
  const config = completeSettings(architecture, declared.with({ vocab_size: rows }));
  const find = ({ hf }: TensorRule): Weight | undefined =>
    hf === architecture.embedding ? tying.embedding : findTableWeight(architecture, checkpoint.weights, hf);
  return { architecture, config, warnings, ...matchRules(checkpoint, architecture, config, find) };
}

/** Undefined for an architecture that has no table. */
export function ggufModel(checkpoint: GgufCheckpoint): Model | undefined {
  const { metadata, weights } = checkpoint;
  const architecture = architectureOfGguf(metadataString(metadata, 'general.architecture'));
  if (!architecture) return undefined;
  const embedding = weights.get('token_embd.weight');
  if (!embedding) throw missingTensors(checkpoint, architecture, ['token_embd.weight']);
  const declared = settingsFromMetadata(architecture, metadata, locationOf(checkpoint));
  const config = completeSettings(architecture, declared.with({ vocab_size: embedding.shape[0] }));
  return {
    architecture,
    config,
    warnings: [],
    ...matchRules(checkpoint, architecture, config, (rule) => weights.get(rule.gguf)),
  };
}
