// Merges an adapter into a checkpoint. No weight is read: the changed ones become packings.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Warning } from '../../errors.js';
import { decodedEarly } from '../../formats/shared/drafts.js';
import type { Plan } from '../../plan/plan.js';
import { mlxQuantization } from '../../quant/mlx/read.js';
import type { ExtraInputs } from '../../run/inputs.js';
import { droppedWarnings } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { describeTensors } from '../../text/phrases.js';
import { type Adapter, unmergedKind } from './adapter.js';
import { readerOf, withSetting } from './base.js';
import { openAdapter, openTokenizer, tokenizerWarnings, withTokenizer } from './open.js';
import { withFusedPlaced } from './parameters.js';
import { withSaved, withTokens, withUpdates } from './patches.js';
import { Slots } from './slots.js';
import { settleSharing } from './tying.js';

interface Merged {
  readonly checkpoint: Checkpoint;
  /** How a receipt names the adapter. */
  readonly origin: string;
  /** Adds to a plan for that checkpoint what there is to say of the merge. */
  complete(plan: Plan, options: { readonly allowNonFinite?: boolean }): Plan;
}

/**
 * `quantization_config` holds for all packed weights or for none, so it ends with the first that changes. MLX's
 * settings can make exceptions, and stay.
 */
function withTrueQuantization(merged: Checkpoint, base: Checkpoint): Checkpoint {
  const isUnpacked = [...base.weights.values()].some(
    (weight) => encodingOf(weight.dtype).loadedAs && merged.weights.get(weight.name) !== weight,
  );
  return isUnpacked && !mlxQuantization(merged.config) ? withSetting(merged, 'quantization_config', undefined) : merged;
}

function decodingWarnings(plan: Plan, base: Checkpoint): Warning[] {
  const floats = decodedEarly(plan, base).filter(({ dtype }) => encodingOf(dtype).kind !== 'quantized');
  const types = [...new Set(floats.map(({ dtype }) => dtype))].join(' and ');
  const message = `Merging decodes ${describeTensors(floats)}, which will be ${types}. To quantize them again, pass --type and --allow-requantize.`;
  return floats.length > 0 ? [{ code: 'dequantized', message }] : [];
}

function withExpertsPlaced(base: Checkpoint, adapter: Adapter): Adapter {
  const tensor = adapter.fused[0]?.tensors[0];
  if (!tensor) return adapter;
  const slots = new Slots(base, adapter.dialect);
  const takesWhole = base.dialect === adapter.dialect;
  if (slots.architecture) return withFusedPlaced(adapter, readerOf(base).model().matches, slots, takesWhole);
  throw unmergedKind(tensor.source.location, 'LoRA on fused experts, without a tensor map,', tensor.name);
}

export async function mergeAdapter(base: Checkpoint, target: string, inputs: ExtraInputs): Promise<Merged> {
  readerOf(base).check?.();
  const location = await inputs.location(target);
  const opened = await openAdapter(location, base);
  const offered = await openTokenizer(location.folder);
  const tokenizer = base.hasSideFiles ? offered : [];
  inputs.sources.push(opened.configFile, ...opened.files.map(({ source }) => source), ...tokenizer);

  const { adapter, dropped, ...settled } = settleSharing(base, withExpertsPlaced(base, opened));
  const replaced = withSaved(settled.base, adapter, readerOf(settled.base).vocabulary());
  const merged = withUpdates(withTokens(replaced, adapter), adapter);
  const rows = [base, merged].map((each) => readerOf(each).vocabulary()?.embedding?.shape[0]);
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
    complete: (plan, options) => ({
      ...plan,
      dropped: [...dropped, ...plan.dropped],
      warnings: [...warnings, ...plan.warnings, ...decodingWarnings(plan, base)],
      // A merge is no plain copy, and an adapter whose training diverged is full of NaN.
      keepsNonFinite: options.allowNonFinite ?? false,
    }),
  };
}
