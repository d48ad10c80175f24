import { metadataNumber, metadataString } from '../containers/gguf/values.js';
import type { Warning } from '../errors.js';
import type { Architecture } from '../models/architecture.js';
import {
  architectureOfConfig,
  architectureOfGguf,
  declaredType,
  unknownArchitecture,
} from '../models/architectures/index.js';
import { CONFIG_NAME, type Config, textConfig } from '../models/config.js';
import { settleMtpLayers } from '../models/mtp.js';
import { completeSettings, settingsFromMetadata } from '../models/settings.js';
import { type Dialect, type GgufCheckpoint, type HfCheckpoint, locationOf } from './checkpoint.js';
import { type AmissListener, type Dropped, type Finder, type Match, matchRules, missingTensors } from './matching.js';
import { findTableWeight, settleTying } from './tying.js';

export type { Dropped };

/** A checkpoint whose every tensor has been accounted for by its architecture's table. */
export interface Model {
  readonly architecture: Architecture;
  readonly dialect: Dialect;
  /** With every setting filled in. */
  readonly config: Config;
  readonly matches: readonly Match[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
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

/** `checkSettings` runs before the tensors are matched, since an odd setting explains odd tensors best. */
export function hfModel(
  checkpoint: HfCheckpoint,
  checkSettings?: (architecture: Architecture, config: Config) => void,
  onAmiss?: AmissListener,
): Model {
  const { architecture, config: declared } = identify(checkpoint);
  const tying = settleTying(architecture, declared, checkpoint.weights);
  if (!tying.embedding) throw missingTensors(checkpoint, architecture, [architecture.embedding]);

  const mtp = settleMtpLayers(architecture, declared, checkpoint.weights.keys());
  const warnings = [...tying.warnings, ...mtp.warnings];
  const rows = tying.embedding.shape[0];
  if (declared.has('vocab_size') && declared.get('vocab_size') !== rows) {
    const found = `${CONFIG_NAME} has vocab_size ${JSON.stringify(declared.get('vocab_size'))}, but ${tying.embedding.name} has ${rows} rows`;
    warnings.push({ code: 'vocabulary-size', message: `${found}. The rows count.` });
  }
  const config = completeSettings(architecture, mtp.config.with({ vocab_size: rows }));
  checkSettings?.(architecture, config);
  const find: Finder = (name) =>
    name === architecture.embedding ? tying.embedding : findTableWeight(architecture, checkpoint.weights, name);
  const matched = matchRules(checkpoint, architecture, architecture.tensors(config), find, onAmiss);
  return { architecture, dialect: checkpoint.dialect, config, warnings, ...matched };
}

/** Undefined for an architecture that has no table. */
export function ggufModel(checkpoint: GgufCheckpoint, onAmiss?: AmissListener): Model | undefined {
  const { metadata, weights } = checkpoint;
  const ggufName = metadataString(metadata, 'general.architecture');
  const architecture = architectureOfGguf(ggufName, Boolean(metadataNumber(metadata, `${ggufName}.expert_count`)));
  if (!architecture) return undefined;
  const embedding = weights.get('token_embd.weight');
  if (!embedding) throw missingTensors(checkpoint, architecture, ['token_embd.weight']);
  const declared = settingsFromMetadata(architecture, metadata, locationOf(checkpoint));
  const config = completeSettings(architecture, declared.with({ vocab_size: embedding.shape[0] }));
  return {
    architecture,
    dialect: 'gguf',
    config,
    warnings: [],
    ...matchRules(checkpoint, architecture, architecture.tensors(config), (name) => weights.get(name), onAmiss),
  };
}
