import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { scalarValue } from '../../containers/gguf/values.js';
import type { Warning } from '../../errors.js';
import type { Plan } from '../../plan/plan.js';
import type { ImportanceMatrix } from '../../recipes/importance/matrix.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import type { WriteOptions } from '../../run/write.js';
import { treatmentOf } from '../../tensor/treatment.js';
import { describeTensors } from '../../text/phrases.js';
import { unchangedDraft } from '../shared/drafts.js';
import type { Target } from '../shared/target.js';
import { hfToGguf } from './draft.js';
import { type GgufDraft, planGguf } from './plan.js';
import { widened } from './runnable.js';

interface Guidance {
  readonly rules: RuleList | undefined;
  readonly matrix: ImportanceMatrix | undefined;
}

/** The model before its types are chosen. */
export async function ggufDraftOf(
  checkpoint: Checkpoint,
  target: Target,
  signal: AbortSignal | undefined,
): Promise<GgufDraft> {
  const isGguf = checkpoint.dialect === 'gguf';
  const draft = isGguf
    ? { ...widened(unchangedDraft(checkpoint)), metadata: checkpoint.metadata }
    : await hfToGguf(checkpoint, target, signal);
  const metadata = new Map(draft.metadata);
  if (target.name !== undefined) metadata.set('general.name', scalarValue('string', target.name));
  if (isGguf && target.preTokenizer !== undefined)
    metadata.set('tokenizer.ggml.pre', scalarValue('string', target.preTokenizer));
  return { ...draft, metadata };
}

/** Of the quantized tensors for which no type was asked. */
function decodingWarnings({ tensors }: GgufDraft, rules: RuleList | undefined): Warning[] {
  const decoded = tensors
    .filter(({ view, dtype }) => treatmentOf(view, dtype) === 'decoded')
    .filter(({ name }) => !rules?.rules.some(({ matches }) => matches(name)));
  const message = `GGUF has no type with the grid of ${describeTensors(decoded)}, so they will be decoded. Pass --type to choose another type.`;
  return decoded.length > 0 ? [{ code: 'dequantized', message }] : [];
}

export function planGgufDraft(
  draft: GgufDraft,
  target: Target,
  { rules, matrix }: Guidance,
  { isPlainCopy = false, dryRun = false } = {},
): Plan {
  const { preset, maxShardSize, strict, allowRequantize, allowNonFinite } = target;
  const warnings = [...draft.warnings, ...(preset ? [] : decodingWarnings(draft, rules))];
  return planGguf(
    { ...draft, warnings },
    {
      name: path.basename(target.destination.path),
      recipe: isPlainCopy ? undefined : { preset, rules },
      // Without its folder, so that the bytes do not depend on where the matrix lies.
      importance: matrix && { matrix, label: matrix.source.name },
      split: maxShardSize === undefined ? undefined : { maxBytes: maxShardSize },
      strict,
      allowRequantize,
      allowNonFinite,
      dryRun,
    },
  );
}

export async function planToGguf(
  checkpoint: Checkpoint,
  target: Target,
  guidance: Guidance,
  { signal, dryRun }: WriteOptions,
): Promise<Plan> {
  const isPlainCopy = checkpoint.dialect === 'gguf' && !target.preset && !guidance.rules;
  return planGgufDraft(await ggufDraftOf(checkpoint, target, signal), target, guidance, { isPlainCopy, dryRun });
}
