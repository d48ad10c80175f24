import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { scalarValue } from '../../containers/gguf/values.js';
import type { Plan } from '../../plan/plan.js';
import { treatmentOf } from '../../plan/treatment.js';
import type { ImportanceMatrix } from '../../recipes/importance/matrix.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import { describeTensors } from '../../text/phrases.js';
import { unchangedDraft } from '../draft.js';
import { planGguf } from '../gguf/plan.js';
import type { WriteOptions } from '../write.js';
import { hfToGguf } from './hf-to-gguf.js';
import type { Target } from './options.js';

export interface Guidance {
  readonly rules: RuleList | undefined;
  readonly matrix: ImportanceMatrix | undefined;
}

export async function planToGguf(
  checkpoint: Checkpoint,
  target: Target,
  { rules, matrix }: Guidance,
  options: WriteOptions,
): Promise<Plan> {
  const isGguf = checkpoint.dialect === 'gguf';
  const draft = isGguf
    ? { ...unchangedDraft(checkpoint), metadata: checkpoint.metadata }
    : await hfToGguf(checkpoint, target, options.signal);
  const metadata = new Map(draft.metadata);
  if (target.name !== undefined) metadata.set('general.name', scalarValue('string', target.name));
  if (isGguf && target.preTokenizer !== undefined)
    metadata.set('tokenizer.ggml.pre', scalarValue('string', target.preTokenizer));

  const { preset, maxShardSize, strict, allowRequantize, allowNonFinite } = target;
  const isPlainCopy = isGguf && !preset && !rules;
  const decoded = preset ? [] : draft.tensors.filter(({ view, dtype }) => treatmentOf(view, dtype) === 'decoded');
  const message = `GGUF has no type with the grid of ${describeTensors(decoded)}, so they will be decoded. Pass --type to choose another type.`;
  return planGguf(
    {
      ...draft,
      metadata,
      warnings: [...draft.warnings, ...(decoded.length > 0 ? [{ code: 'dequantized', message }] : [])],
    },
    {
      name: path.basename(target.destination.path),
      recipe: isPlainCopy ? undefined : { preset, rules },
      // Without its folder, so that the bytes do not depend on where the matrix lies.
      importance: matrix && { matrix, label: matrix.source.name },
      split: maxShardSize === undefined ? undefined : { maxBytes: maxShardSize },
      strict,
      allowRequantize,
      allowNonFinite,
      dryRun: options.dryRun,
    },
  );
}
