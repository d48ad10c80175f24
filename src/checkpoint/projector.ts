// A model's projector, matched to its tensor map: in a folder beside the language model, or in a GGUF of its own.

import { type GgufMetadata, metadataString } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import { architectureOfConfig, declaredType, unknownModelType } from '../models/index.js';
import { type Architecture, dropReason } from '../models/shared/architecture.js';
import { completeSettings, declaredSettings } from '../models/shared/settings.js';
import { PROJECTORS } from '../models/vision/index.js';
import { type Projector, TEXT_WIDTH } from '../models/vision/projector.js';
import { CONFIG_NAME, type Config, textConfig } from '../text/config.js';
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf, PROJECTOR_PREFIX } from './checkpoint.js';
import { matchRules } from './matching.js';
import type { Model } from './model.js';
import { findMappedWeight } from './tying.js';

export const TYPE_KEY = 'projector_type';

export interface MatchedProjector {
  readonly projector: Projector;
  /** The projector as a model of its own, which is what its GGUF holds. */
  readonly model: Model;
  readonly missing: readonly string[];
  readonly unexpected: readonly string[];
}

function standingAlone(projector: Projector): Architecture {
  const { label, whole, drops = [] } = projector;
  const text = { ...projector, drops, embedding: '' };
  return { label: `${label} vision`, modelTypes: [], className: whole.className, gguf: PROJECTOR_PREFIX, text };
}

function matched(checkpoint: Checkpoint, projector: Projector, declared: Config): MatchedProjector {
  const architecture = standingAlone(projector);
  const config = completeSettings(architecture, declared);
  const { matches, missing, unclaimed } = matchRules(checkpoint, projector.rules(config), (name) =>
    findMappedWeight(architecture, checkpoint.weights, name),
  );
  const dropped = unclaimed.flatMap((name) => {
    const reason = dropReason(architecture, name);
    return reason ? [{ name, reason }] : [];
  });
  const unexpected = unclaimed.filter((name) => !dropReason(architecture, name));
  const model = { architecture, dialect: checkpoint.dialect, config, matches, dropped, warnings: [] };
  return { projector, model, missing, unexpected };
}

// In a folder.

export function unknownProjector(location: string, what: string): WeightsmithError {
  const known = [...new Set(PROJECTORS.flatMap(({ whole }) => whole.modelTypes))].join(', ');
  const found = `${location} has ${what}, which is not converted. The projectors of these are: ${known}.`;
  const instead = "llama.cpp's convert_hf_to_gguf.py --mmproj makes others.";
  return new WeightsmithError('unsupported', `${found} Leave out --mmproj to convert the language model. ${instead}`);
}

/** The projector of the multimodal model that a config describes, if its family has one. */
export function projectorOfConfig(config: Config): Projector | undefined {
  const type = String(config.get('model_type')).toLowerCase();
  return PROJECTORS.find(({ whole }) => whole.modelTypes.includes(type));
}

interface Parted {
  readonly tower: HfCheckpoint;
  readonly languageModel: HfCheckpoint;
}

/** Parts a multimodal model's weights. For any other, the tower has none. */
export function partTower(checkpoint: HfCheckpoint): Parted {
  const { config, folder, weights } = checkpoint;
  if (config instanceof Error) throw config;
  if (!config) {
    const message = `${folder.location} has no ${CONFIG_NAME}, so its architecture is unknown. Copy in the model's own.`;
    throw new WeightsmithError('unknown-architecture', message);
  }
  const architecture = architectureOfConfig(config);
  if (!architecture) throw unknownModelType(config.location, declaredType(config));
  const part = (isVision: boolean): HfCheckpoint => {
    const own = [...weights].filter(([name]) => (architecture.vision?.tensors.test(name) ?? false) === isVision);
    return { ...checkpoint, weights: new Map(own) };
  };
  return { tower: part(true), languageModel: part(false) };
}

function towerConfig({ outerKeys = [] }: Projector, outer: Config): Config {
  const own = outer.section('vision_config');
  const beside = outerKeys.filter((key) => outer.has(key)).map((key) => [key, outer.get(key)]);
  const text = completeSettings(architectureOfConfig(outer) as Architecture, textConfig(outer).with({ vocab_size: 1 }));
  return own.with({ ...Object.fromEntries(beside), [TEXT_WIDTH]: text.size('hidden_size') });
}

/** `tower` is from `partTower`. */
export function hfProjector(tower: HfCheckpoint): MatchedProjector {
  const config = tower.config as Config;
  if (tower.weights.size === 0) {
    const found = `${locationOf(tower)} has no vision encoder among its weights, so there is no projector to write.`;
    throw new WeightsmithError('usage', `${found} Leave out --mmproj, or start from the multimodal model.`);
  }
  const projector = projectorOfConfig(config);
  if (!projector) throw unknownProjector(config.location, `the vision encoder of "${declaredType(config)}"`);
  return matched(tower, projector, towerConfig(projector, config));
}

// In a GGUF.

/** As llama.cpp reads it. Undefined for a file that has only an audio encoder. */
export function projectorType(metadata: GgufMetadata): string | undefined {
  const stated = (key: string): string | undefined => metadataString(metadata, `${PROJECTOR_PREFIX}.${key}`);
  return stated(TYPE_KEY) ?? stated(`vision.${TYPE_KEY}`);
}

/** One for each multimodal model that has a projector of its type. They differ only in what surrounds it. */
export function projectorsOfGguf(metadata: GgufMetadata): Projector[] {
  return PROJECTORS.filter(({ type }) => type === projectorType(metadata));
}

export function ggufProjector(checkpoint: GgufCheckpoint, projector: Projector): MatchedProjector {
  const { metadata, weights } = checkpoint;
  const shapeOf = (name: string): readonly number[] | undefined => weights.get(name)?.shape;
  const declared = declaredSettings(standingAlone(projector), metadata, locationOf(checkpoint), shapeOf);
  return matched(checkpoint, projector, declared);
}
