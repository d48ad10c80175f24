// What a projector tells `inspect`, `verify` and `diff`: from its own GGUF, or from the folder of the whole model.

import type { Checkpoint, GgufCheckpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import {
  ggufProjector,
  hfProjector,
  type MatchedProjector,
  partTower,
  projectorOfConfig,
  projectorsOfGguf,
  projectorType,
} from '../../checkpoint/projector.js';
import { scalarValue } from '../../containers/gguf/values.js';
import { departuresFrom } from '../../models/shared/assumptions.js';
import { Config } from '../../text/config.js';
import type { Comparable, Examiner, MatchedTensors } from '../shared/examine.js';
import { ggufExaminer } from './examine.js';

function matched(checkpoint: GgufCheckpoint): MatchedProjector | undefined {
  const [projector] = projectorsOfGguf(checkpoint.metadata);
  return projector && ggufProjector(checkpoint, projector);
}

function matchTensors(checkpoint: GgufCheckpoint): MatchedTensors | string {
  const type = projectorType(checkpoint.metadata) ?? 'audio';
  return matched(checkpoint) ?? `there is no tensor map for a projector of the type "${type}"`;
}

export const projectorExaminer: Examiner<GgufCheckpoint> = {
  ...ggufExaminer,
  describe: (checkpoint) => ({
    ...ggufExaminer.describe(checkpoint),
    projector: {
      type: projectorType(checkpoint.metadata) ?? null,
      modelTypes: projectorsOfGguf(checkpoint.metadata).flatMap(({ whole }) => whole.modelTypes),
    },
  }),
  matchTensors,
  // Its tokenizer is the language model's, and llama.cpp's built-in settings are held against a folder's below.
  checkSideData: (subject, signal) => ggufExaminer.checkSideData({ ...subject, model: undefined }, signal),
  comparable: (checkpoint) => ggufExaminer.comparable(checkpoint, undefined),
  partialModel: (checkpoint) => matched(checkpoint)?.model,
};

const AUDIO_KEY = /^clip\.(has_audio_encoder$|audio\.)/;

/** A folder's tower alone, as it is compared with a projector's GGUF. Undefined if the folder has none that is known. */
export async function comparableTower(
  checkpoint: Checkpoint,
  other: GgufCheckpoint,
): Promise<(Comparable & { checkpoint: Checkpoint; model: Model }) | undefined> {
  const { dialect, config, folder } = checkpoint;
  if (dialect !== 'hf' || !(config instanceof Config) || !projectorOfConfig(config)) return undefined;
  const { tower } = partTower(checkpoint);
  if (tower.weights.size === 0) return undefined;
  const projector = hfProjector(tower);
  const { model } = projector;
  const { projectorSettings } = await import('./projector.js');
  const metadata = new Map([
    ['general.architecture', scalarValue('string', model.architecture.gguf)],
    ...(await projectorSettings(projector, folder)).metadata,
    // An audio encoder is not converted, so its settings cannot be compared.
    ...[...other.metadata].filter(([key]) => AUDIO_KEY.test(key)),
  ]);
  const departures = departuresFrom(model.architecture.text.assumes, model.config);
  const unstated = new Map(departures.map(({ key, found }) => [key, found]));
  const comparable = await ggufExaminer.comparable({ ...other, metadata }, undefined);
  return { ...comparable, isOfGguf: false, settings: () => ({ metadata, unstated }), checkpoint: tower, model };
}
