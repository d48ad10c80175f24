// Plans a model as GGUFs of several types from one draft, so that its tokenizer is converted once and its views are shared.

import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { isQuantizedOriginal } from '../../checkpoint/model.js';
import { destinationAt } from '../../io/output/destination.js';
import type { Plan } from '../../plan/plan.js';
import type { Preset } from '../../recipes/presets.js';
import { outgrownF16Warnings } from '../shared/drafts.js';
import type { ConversionSettings, Guidance, Target } from '../shared/format.js';
import { sourceNameOf } from './general.js';
import { gguf } from './index.js';
import { ggufDraftOf, planGgufDraft, retyped } from './write.js';

/** What `convert` would settle on for this file and preset. */
export function ggufTarget(source: Checkpoint, file: string, preset: Preset, settings: ConversionSettings): Target {
  return {
    ...settings,
    format: gguf,
    type: preset.name.toLowerCase(),
    preset,
    parsedType: undefined,
    destination: destinationAt(path.normalize(file), 'file'),
    sourceName: settings.name === undefined && source.dialect !== 'gguf' ? sourceNameOf(source.folder) : undefined,
    allowRequantize: settings.allowRequantize || isQuantizedOriginal(source),
  };
}

/** Gives a planner for targets that differ from `first` only in their preset and file. */
export async function ggufPlanner(
  checkpoint: Checkpoint,
  first: Target,
  guidance: Guidance,
): Promise<(target: Target) => Plan> {
  const draft = await ggufDraftOf(checkpoint, first, guidance.signal);
  return (target) => {
    const plan = planGgufDraft(retyped(draft, target), target, guidance);
    return { ...plan, warnings: [...plan.warnings, ...outgrownF16Warnings(checkpoint, plan.files)] };
  };
}
