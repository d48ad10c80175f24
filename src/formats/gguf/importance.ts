// Points a GGUF's tensors at their importances, and notes the matrix in its metadata.

import { type GgufMetadata, type GgufValue, scalarValue } from '../../containers/gguf/values.js';
import { WeightsmithError, warningIf } from '../../errors.js';
import { quantTypeOf } from '../../quant/index.js';
import {
  checkSameModel,
  describeNeed,
  type ImportanceMatrix,
  importanceOf,
  isUsuallyMeasured,
  needsImportance,
} from '../../recipes/importance.js';
import type { Preset } from '../../recipes/presets.js';
import { type Draft, type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { gapWarnings, hasRefinedSearch } from '../shared/weighted.js';

/** llama-quantize cuts its notes to this length. */
const MAX_NOTE_BYTES = 127;

function usesImportance({ dtype, view }: TypedTensor): boolean {
  const importance = quantTypeOf(dtype)?.importance ?? 'ignored';
  return importance !== 'ignored' && treatmentOf(view, dtype) !== 'copied';
}

function remedies(needy: readonly TypedTensor[], matrix: ImportanceMatrix | undefined): string[] {
  const inLayers = matrix
    ? 'Pass a whole matrix, or fill the gap with a type that needs none, such as iq3_s or q3_k, by --recipe or --tensor-type.'
    : 'Make one with `weightsmith imatrix` and pass it with --imatrix, or choose a type that needs none, such as iq3_s or q2_k.';
  const outside =
    'llama-imatrix never measures the embedding, and the head only with --process-output: choose a type such as q2_k there, by --recipe, --token-embedding-type or --output-tensor-type.';
  return [...(needy.some(isUsuallyMeasured) ? [inLayers] : []), ...(needy.every(isUsuallyMeasured) ? [] : [outside])];
}

interface ImportanceRequest {
  readonly matrix: ImportanceMatrix | undefined;
  readonly preset: Preset | undefined;
  readonly refine?: boolean;
  readonly dryRun?: boolean;
}

const canBeRefined = (tensor: TypedTensor): boolean => tensor.importance !== undefined && hasRefinedSearch(tensor);

function refined(tensors: readonly TypedTensor[], matrix: ImportanceMatrix): Omit<Draft, 'dropped'> {
  checkSameModel(
    matrix,
    tensors.map(({ name, measuredAs }) => measuredAs ?? name),
  );
  const idle = '--refine changes nothing: it applies to Q2_K to Q6_K and Q4_0 to Q5_1, where there are importances.';
  return {
    tensors: tensors.map((tensor) => (canBeRefined(tensor) ? { ...tensor, isRefined: true } : tensor)),
    warnings: warningIf(!tensors.some(canBeRefined), 'unused-option', idle),
  };
}

export function checkRefining({ refine, imatrix }: { readonly refine?: boolean; readonly imatrix?: string }): void {
  if (!refine || imatrix) return;
  const found = '--refine needs an importance matrix, since without one a closer fit makes a model worse.';
  throw new WeightsmithError('imatrix-required', `${found} Make one with \`weightsmith imatrix\`, and pass --imatrix.`);
}

/** Points each tensor at its importances, and reports what the matrix does not cover. */
export function applyImportance(
  typedTensors: readonly TypedTensor[],
  { matrix, preset, refine, dryRun }: ImportanceRequest,
): Omit<Draft, 'dropped'> {
  const tensors = typedTensors.map((tensor) => {
    const importance = usesImportance(tensor) && importanceOf(tensor, matrix);
    return importance ? { ...tensor, importance } : tensor;
  });
  const weighable = tensors.filter(usesImportance);
  const unweighted = weighable.filter((tensor) => !tensor.importance);
  const needy = unweighted.filter((tensor) => needsImportance(tensor, preset));
  const need = [describeNeed(needy, matrix), ...remedies(needy, matrix)].join(' ');
  if (needy.length > 0 && (matrix || !dryRun)) throw new WeightsmithError('imatrix-required', need);
  // Without a matrix a dry run still shows the sizes, as llama-quantize's does.
  if (!matrix) return { tensors, warnings: warningIf(needy.length > 0, 'imatrix-required', need) };
  const fate = `Their columns all count the same${refine ? ', and they are not refined' : ''}.`;
  const gaps = gapWarnings(matrix, weighable, unweighted.filter(isUsuallyMeasured), fate);
  const chosen = refine ? refined(tensors, matrix) : { tensors, warnings: [] };
  return { tensors: chosen.tensors, warnings: [...gaps, ...chosen.warnings] };
}

/** The keys in which llama-quantize notes the matrix that it used. */
export function importanceMetadata({ entries, dataset, chunks }: ImportanceMatrix, file: string): GgufMetadata {
  const metadata: GgufMetadata = new Map();
  if (entries.size === 0) return metadata;
  const note = (text: string): GgufValue =>
    scalarValue('string', Buffer.from(text).toString('utf8', 0, MAX_NOTE_BYTES));
  metadata.set('quantize.imatrix.file', note(file));
  if (dataset !== undefined) metadata.set('quantize.imatrix.dataset', note(dataset));
  metadata.set('quantize.imatrix.entries_count', scalarValue('uint32', entries.size));
  if (chunks > 0) metadata.set('quantize.imatrix.chunks_count', scalarValue('uint32', chunks));
  return metadata;
}
