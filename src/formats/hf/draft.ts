// A checkpoint's tensors under the names and in the layout of transformers.

import { type Checkpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { hfModel, type Model } from '../../checkpoint/model.js';
import { checkTrainingState } from '../../checkpoint/training-state.js';
import { translate } from '../../checkpoint/translate.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { architectureOfConfig } from '../../models/index.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { type Draft, kept } from '../../tensor/draft.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { unchangedDraft } from '../shared/drafts.js';

export interface HfDraft extends Draft {
  /** Absent for a model without a table. */
  readonly architecture?: Architecture;
}

export function noExpertsToSplit(checkpoint: Checkpoint): WeightsmithError {
  return new WeightsmithError(
    'usage',
    `${locationOf(checkpoint)} is not a known architecture with experts. Leave out --split-experts.`,
  );
}

function splitWarnings(checkpoint: Checkpoint, { matches, architecture }: Model): Warning[] {
  const experts = matches.find(({ rule }) => rule.experts)?.rule.experts;
  if (!experts) throw noExpertsToSplit(checkpoint);
  if (!experts.staysFused) return [];
  const message = `Transformers' own ${architecture.label} has fused experts. The split layout needs its own modelling code, with a linear layer for each matrix.`;
  return [{ code: 'split-experts', message }];
}

/** A model that comes from another dialect, or whose experts are split. */
export function translatedDraft(checkpoint: Checkpoint, model: Model, splitExperts = false): HfDraft {
  return {
    architecture: model.architecture,
    tensors: translate(model, 'hf', { splitExperts }).map(kept),
    dropped: model.dropped,
    warnings: splitExperts ? splitWarnings(checkpoint, model) : [],
  };
}

/** Within the dialect, names keep their prefix, and what the table has no place for stays. */
function splitDraft(checkpoint: HfCheckpoint): HfDraft {
  const model = hfModel(checkpoint);
  const { embedding, prefixes } = model.architecture;
  const holdsEmbedding = ([stored, table]: readonly [string, string]): boolean =>
    embedding.startsWith(table) && checkpoint.weights.has(stored + embedding.slice(table.length));
  const [stored, table] = prefixes.find(holdsEmbedding) ?? ['', ''];
  const asStored = (name: string): string => (name.startsWith(table) ? stored + name.slice(table.length) : name);
  const draft = translatedDraft(checkpoint, model, true);
  const renamed = draft.tensors.map((tensor) => ({ ...tensor, name: asStored(tensor.name) }));
  const others = model.dropped.map(({ name }) => kept({ name, view: viewOf(checkpoint.weights.get(name) as Weight) }));
  return { ...draft, tensors: [...renamed, ...others], dropped: [] };
}

export function hfDraft(checkpoint: HfCheckpoint, splitExperts = false): HfDraft {
  const architecture = checkpoint.config instanceof Config ? architectureOfConfig(checkpoint.config) : undefined;
  if (splitExperts && !architecture) throw noExpertsToSplit(checkpoint);
  if (checkpoint.dialect === 'hf') {
    return splitExperts
      ? splitDraft(checkpoint)
      : { ...unchangedDraft(checkpoint), architecture, warnings: checkTrainingState(checkpoint) };
  }
  if (architecture) return translatedDraft(checkpoint, hfModel(checkpoint), splitExperts);
  const message = "This architecture has no table, so its tensors keep mlx-lm's names and layout.";
  return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
}
