// Points a GGUF's tensors at their importances, and notes the matrix in its metadata.

import { type GgufMetadata, type GgufValue, scalarValue } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { quantTypeOf } from '../../quant/index.js';
import {
  describeNeed,
  type ImportanceMatrix,
  importanceOf,
  isUsuallyMeasured,
  needsImportance,
} from '../../recipes/importance.js';
import type { Preset } from '../../recipes/presets.js';
import { type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { counted, describeTensors } from '../../text/phrases.js';

/** llama-quantize cuts its notes to this length. */
const MAX_NOTE_BYTES = 127;

function usesImportance({ dtype, view }: TypedTensor): boolean {
  const importance = quantTypeOf(dtype)?.importance ?? 'ignored';
  return importance !== 'ignored' && treatmentOf(view, dtype) !== 'copied';
}

function gapWarnings(file: string, tensors: readonly TypedTensor[], uncovered: readonly TypedTensor[]): Warning[] {
  const unusedExperts = ({ importance }: TypedTensor): number =>
    importance?.divisors.filter((count) => count <= 0).length ?? 0;
  const partial = tensors.filter((tensor) => unusedExperts(tensor) > 0);
  const slices = partial.reduce((sum, tensor) => sum + unusedExperts(tensor), 0);
  const missing = `${file} has nothing for ${describeTensors(uncovered)}, which will be quantized without it.`;
  const unseen = `${file} never saw ${counted(slices, 'expert slice')} of ${describeTensors(partial)} in use. Their columns all count the same.`;
  const idle = `${file} changes nothing: no tensor is encoded in a type that uses importances.`;
  return [
    ...warningIf(uncovered.length > 0, 'imatrix-gap', missing),
    ...warningIf(partial.length > 0, 'imatrix-gap', unseen),
    ...warningIf(!tensors.some(usesImportance), 'unused-option', idle),
  ];
}

function remedies(needy: readonly TypedTensor[], matrix: ImportanceMatrix | undefined): string[] {
  const inLayers = matrix
    ? 'Pass a whole matrix, or fill the gap with a type that needs none, such as iq3_s or q3_k, by --recipe or --tensor-type.'
    : 'Make one with llama-imatrix and pass it with --imatrix, or choose a type that needs none, such as iq3_s or q2_k.';
  const outside =
    'llama-imatrix never measures the embedding, and the head only with --process-output: choose a type such as q2_k there, by --recipe, --token-embedding-type or --output-tensor-type.';
  return [...(needy.some(isUsuallyMeasured) ? [inLayers] : []), ...(needy.every(isUsuallyMeasured) ? [] : [outside])];
}

/** Points each tensor at its importances, and reports what the matrix does not cover. */
export function applyImportance(
  typedTensors: readonly TypedTensor[],
  matrix: ImportanceMatrix | undefined,
  preset: Preset | undefined,
  isDryRun = false,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const tensors = typedTensors.map((tensor) => {
    const importance = usesImportance(tensor) && importanceOf(tensor, matrix);
    return importance ? { ...tensor, importance } : tensor;
  });
  const unweighted = tensors.filter((tensor) => usesImportance(tensor) && !tensor.importance);
  const needy = unweighted.filter((tensor) => needsImportance(tensor, preset));
  const need = [describeNeed(needy, matrix), ...remedies(needy, matrix)].join(' ');
  if (needy.length > 0 && (matrix || !isDryRun)) throw new WeightsmithError('imatrix-required', need);
  // Without a matrix a dry run still shows the sizes, as llama-quantize's does.
  if (!matrix) return { tensors, warnings: warningIf(needy.length > 0, 'imatrix-required', need) };
  return { tensors, warnings: gapWarnings(matrix.source.name, tensors, unweighted.filter(isUsuallyMeasured)) };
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
