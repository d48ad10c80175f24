// Merges an adapter into a checkpoint. No weight is read: the changed ones become packings.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { trainingFault } from '../../checkpoint/training-state.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import { decodedEarly } from '../../formats/shared/drafts.js';
import type { Plan } from '../../plan/plan.js';
import type { ExtraInputs } from '../../run/inputs.js';
import { droppedWarnings } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { describeTensors } from '../../text/phrases.js';
import { openAdapter } from './open.js';
import { withSaved } from './saved.js';
import { openTokenizer, tokenizerWarnings, withTokenizer } from './tokenizer.js';
import { settleSharing } from './tying.js';
import { withUpdates } from './updates.js';
import { vocabularyOf, withSetting } from './vocabulary.js';

interface Merged {
  readonly checkpoint: Checkpoint;
  /** How a receipt names the adapter. */
  readonly origin: string;
  /** Adds to a plan for that checkpoint what there is to say of the merge. */
  complete(plan: Plan, consent: { readonly allowNonFinite?: boolean }): Plan;
}

/** `quantization_config` holds for all packed weights or for none, so it ends with the first that changes. */
function withTrueQuantization(merged: Checkpoint, base: Checkpoint): Checkpoint {
  const isUnpacked = [...base.weights.values()].some(
    (weight) => encodingOf(weight.dtype).loadedAs && merged.weights.get(weight.name) !== weight,
  );
  return isUnpacked && merged.dialect === 'hf' ? withSetting(merged, 'quantization_config', undefined) : merged;
}

function decodingWarnings(plan: Plan, base: Checkpoint): Warning[] {
  const floats = decodedEarly(plan, base).filter(({ dtype }) => encodingOf(dtype).kind !== 'quantized');
  const types = [...new Set(floats.map(({ dtype }) => dtype))].join(' and ');
  const message = `Merging decodes ${describeTensors(floats)}, which will be ${types}. To quantize them again, pass --type and --allow-requantize.`;
  return floats.length > 0 ? [{ code: 'dequantized', message }] : [];
}

export async function mergeAdapter(base: Checkpoint, target: string, inputs: ExtraInputs): Promise<Merged> {
  if (base.dialect !== 'gguf') {
    if (base.config instanceof Error) throw base.config;
    const fault = trainingFault(base);
    if (fault) throw fault;
    refuseUndecodable(base, 'Merge the adapter into the float model.');
  }
  const location = await inputs.location(target);
  const opened = await openAdapter(location, base);
  const offered = await openTokenizer(location.folder);
  const tokenizer = base.dialect === 'gguf' ? [] : offered;
  inputs.sources.push(opened.configFile, ...opened.files.map(({ source }) => source), ...tokenizer);

  const { adapter, dropped, ...settled } = settleSharing(base, opened);
  const merged = withUpdates(withSaved(settled.base, adapter, vocabularyOf(settled.base)), adapter);
  const rows = [base, merged].map((each) => vocabularyOf(each)?.embedding?.shape[0]);
  const warnings = [
    ...opened.warnings,
    ...settled.warnings,
    ...droppedWarnings(dropped),
    ...tokenizerWarnings(base, offered, rows),
  ];
  return {
    origin: opened.origin,
    checkpoint: {
      ...withTrueQuantization(merged, base),
      files: [...base.files, ...opened.files],
      folder: withTokenizer(base.folder, tokenizer),
    },
    complete: (plan, consent) => ({
      ...plan,
      dropped: [...dropped, ...plan.dropped],
      warnings: [...warnings, ...plan.warnings, ...decodingWarnings(plan, base)],
      // A merge is no plain copy, and an adapter whose training diverged is full of NaN.
      keepsNonFinite: consent.allowNonFinite ?? false,
    }),
  };
}
