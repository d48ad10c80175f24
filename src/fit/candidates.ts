import { GGML_TYPE_IDS } from '../containers/gguf/format.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { AFFINE_FLOAT_TYPES, AFFINE_TYPES_HELP, parseAffineScheme } from '../quant/mlx/types.js';
import type { ImportanceMatrix } from '../recipes/importance/matrix.js';
import { describeNeed, isUsuallyMeasured } from '../recipes/importance/need.js';
import { typeName } from '../recipes/rules/recover.js';
import { type TypedTensor, tensorBytes } from '../tensor/draft.js';
import { encodingOf } from '../tensor/encoding.js';
import { describeTensors } from '../text/phrases.js';
import type { Candidate } from './context.js';
import type { FitDialect } from './result.js';
import type { Space } from './space.js';

export interface Contender {
  readonly tensor: TypedTensor;
  /** Smallest first. */
  readonly candidates: readonly Candidate[];
}

const GGUF_TYPES = [...GGML_TYPE_IDS.keys()].filter((type) => encodingOf(type).encodes);

/** Gives `--types` in capitals. */
export function checkedTypes(types: readonly string[], to: FitDialect): string[] {
  if (types.length === 0) throw new WeightsmithError('usage', '--types needs at least one type, as in q4_k,q6_k.');
  return types.map((written) => {
    const type = written.toUpperCase();
    if (to === 'gguf' ? GGUF_TYPES.includes(type) : parseAffineScheme(type) || AFFINE_FLOAT_TYPES.includes(type))
      return type;
    const known = to === 'gguf' ? GGUF_TYPES.join(', ').toLowerCase() : `f32, f16, bf16 and ${AFFINE_TYPES_HELP}`;
    const found = `--types: "${written}" is not a tensor type that can be written to ${to.toUpperCase()}.`;
    throw new WeightsmithError('usage', `${found} Those are ${known}.`);
  });
}

export function candidatesOf(tensor: TypedTensor, dtypes: readonly string[]): Candidate[] {
  return [...new Set(dtypes)]
    .sort()
    .map((dtype) => ({ dtype, type: typeName(dtype), bytes: tensorBytes({ ...tensor, dtype }) }))
    .sort((a, b) => a.bytes - b.bytes);
}

/** The tensors that can be quantized, each with the types that its rows fit. `isPinned` ones need no warning. */
export function contendersIn(
  space: Space,
  types: readonly string[] | undefined,
  isPinned: (name: string) => boolean,
): { contenders: Contender[]; warnings: Warning[] } {
  const misfits: TypedTensor[] = [];
  const quantizable = space.tensors.filter((tensor) => space.isQuantizable(tensor) && !tensor.shape.includes(0));
  const contenders = quantizable.map((tensor) => {
    const wanted = types ?? space.defaultTypes(tensor);
    const fitting = wanted.flatMap((type) => space.dtypeUnder(tensor, type) ?? []);
    if (fitting.length === 0 && !isPinned(tensor.name)) misfits.push(tensor);
    const dtypes = fitting.length > 0 ? fitting : wanted.map((type) => space.fallback(tensor, type));
    return { tensor, candidates: candidatesOf(tensor, dtypes) };
  });
  const message = `The rows of ${describeTensors(misfits)} fit none of --types, so they get the types that those fall back to.`;
  return { contenders, warnings: misfits.length > 0 ? [{ code: 'type-fallback', message }] : [] };
}

/**
 * Takes from each tensor the types that need importances which it lacks, as an embedding does. It is an error if that
 * leaves a tensor no type, or if there is no matrix at all, since a type that was asked for would then go unused.
 */
export function withoutUnweighted(
  contenders: readonly Contender[],
  space: Space,
  matrix: ImportanceMatrix | undefined,
  isPinned: (name: string) => boolean,
): Contender[] {
  const refused: TypedTensor[] = [];
  const narrowed = contenders.map(({ tensor, candidates }) => {
    const barred = candidates.filter(({ dtype }) => space.lacksImportance(tensor, dtype));
    const isRefused = barred.length === candidates.length || (!matrix && isUsuallyMeasured(tensor));
    if (barred[0] && isRefused && !isPinned(tensor.name)) refused.push({ ...tensor, dtype: barred[0].dtype });
    return { tensor, candidates: candidates.filter((candidate) => !barred.includes(candidate)) };
  });
  if (refused.length === 0) return narrowed;
  const remedy = matrix
    ? 'Add a type that needs none to --types, such as q2_k, or pin one with --recipe.'
    : 'Make one with llama-imatrix and pass it with --imatrix, or keep --types to those that need none, such as iq3_s and q2_k.';
  throw new WeightsmithError('imatrix-required', `${describeNeed(refused, matrix)} ${remedy}`);
}
