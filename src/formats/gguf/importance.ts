import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { quantTypeOf } from '../../quant/index.js';
import type { ImportanceEntry, ImportanceMatrix } from '../../recipes/importance.js';
import { describeNeed, isUsuallyMeasured, needsImportance } from '../../recipes/importance.js';
import { isEmbedding } from '../../recipes/mix.js';
import type { Preset } from '../../recipes/presets.js';
import type { Importance, TypedTensor } from '../../tensor/draft.js';
import { treatmentOf } from '../../tensor/draft.js';
import { rowLength, valueCount } from '../../tensor/encoding.js';
import { counted, describeTensors } from '../../text/phrases.js';

/** llama-quantize cuts its notes to this length. */
const MAX_NOTE_BYTES = 127;

function usesImportance({ dtype, view }: TypedTensor): boolean {
  const importance = quantTypeOf(dtype)?.importance ?? 'ignored';
  return importance !== 'ignored' && treatmentOf(view, dtype) !== 'copied';
}

export function importanceOf(
  tensor: TypedTensor,
  { offset, values, counts }: ImportanceEntry,
  matrix: ImportanceMatrix,
): Importance | undefined {
  const experts = valueCount(tensor.shape.slice(0, -2));
  const expected = experts * rowLength(tensor.shape);
  if (values === expected && (counts.length === 1 || counts.length === experts)) {
    return { offset, divisors: Array.from({ length: experts }, (_, expert) => counts[expert % counts.length] ?? 0) };
  }
  if (isEmbedding(tensor)) return undefined;
  const found = `${matrix.source.location} has ${values} values for ${tensor.name}, which has ${expected} inputs.`;
  throw new WeightsmithError('bad-imatrix', `${found} It was made for another model.`);
}

function gapWarnings(
  matrix: ImportanceMatrix,
  tensors: readonly TypedTensor[],
  uncovered: readonly TypedTensor[],
): Warning[] {
  const file = matrix.source.name;
  const unusedExperts = ({ importance }: TypedTensor): number =>
    importance?.divisors.filter((count) => count <= 0).length ?? 0;
  const partial = tensors.filter((tensor) => unusedExperts(tensor) > 0);
  const unused = counted(
    partial.reduce((sum, tensor) => sum + unusedExperts(tensor), 0),
    'expert slice',
  );
  const warnings: Warning[] = [];
  if (uncovered.length > 0) {
    warnings.push({
      code: 'imatrix-gap',
      message: `${file} has nothing for ${describeTensors(uncovered)}, which will be quantized without it.`,
    });
  }
  if (partial.length > 0) {
    warnings.push({
      code: 'imatrix-gap',
      message: `${file} never saw ${unused} of ${describeTensors(partial)} in use. Their columns all count the same.`,
    });
  }
  if (!tensors.some(usesImportance)) {
    warnings.push({
      code: 'unused-option',
      message: `${file} changes nothing: no tensor is encoded in a type that uses importances.`,
    });
  }
  return warnings;
}

function remedies(needy: readonly TypedTensor[], matrix: ImportanceMatrix | undefined): string[] {
  const inLayers = matrix
    ? 'Pass a whole matrix, or fill the gap with a type that needs none, such as iq3_s or q3_k, by --recipe or --tensor-type.'
    : 'Make one with llama-imatrix and pass it with --imatrix, or choose a type that needs none, such as iq3_s or q2_k.';
  const outside =
    'llama-imatrix never measures the embedding, and the head only with --process-output: choose a type such as q2_k there, by --recipe, --token-embedding-type or --output-tensor-type.';
  return [...(needy.some(isUsuallyMeasured) ? [inLayers] : []), ...(needy.every(isUsuallyMeasured) ? [] : [outside])];
}

/** Without a matrix a dry run still shows the sizes, as llama-quantize's does. */
function requiredWarnings(
  needy: readonly TypedTensor[],
  matrix: ImportanceMatrix | undefined,
  isDryRun: boolean,
): Warning[] {
  if (needy.length === 0) return [];
  const message = [describeNeed(needy, matrix), ...remedies(needy, matrix)].join(' ');
  if (matrix || !isDryRun) throw new WeightsmithError('imatrix-required', message);
  return [{ code: 'imatrix-required', message }];
}

/** Points each tensor at its importances, and reports what the matrix does not cover. */
export function applyImportance(
  typedTensors: readonly TypedTensor[],
  {
    matrix,
    preset,
    isDryRun,
  }: { readonly matrix?: ImportanceMatrix; readonly preset?: Preset; readonly isDryRun: boolean },
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const tensors = typedTensors.map((tensor) => {
    const entry = usesImportance(tensor) ? matrix?.entries.get(tensor.measuredAs ?? tensor.name) : undefined;
    return matrix && entry ? { ...tensor, importance: importanceOf(tensor, entry, matrix) } : tensor;
  });
  const unweighted = tensors.filter((tensor) => usesImportance(tensor) && !tensor.importance);
  const needy = unweighted.filter((tensor) => needsImportance(tensor, preset));
  const required = requiredWarnings(needy, matrix, isDryRun);
  const uncovered = unweighted.filter(isUsuallyMeasured);
  return { tensors, warnings: [...required, ...(matrix ? gapWarnings(matrix, tensors, uncovered) : [])] };
}

/** The keys in which llama-quantize notes the matrix that it used. */
export function importanceMetadata({ entries, dataset, chunks }: ImportanceMatrix, file: string): GgufMetadata {
  const metadata: GgufMetadata = new Map();
  if (entries.size === 0) return metadata;
  const note = (key: string, text: string): void => {
    metadata.set(
      `quantize.imatrix.${key}`,
      scalarValue('string', Buffer.from(text).toString('utf8', 0, MAX_NOTE_BYTES)),
    );
  };
  note('file', file);
  if (dataset !== undefined) note('dataset', dataset);
  metadata.set('quantize.imatrix.entries_count', scalarValue('uint32', entries.size));
  if (chunks > 0) metadata.set('quantize.imatrix.chunks_count', scalarValue('uint32', chunks));
  return metadata;
}
