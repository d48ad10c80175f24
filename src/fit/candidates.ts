import { type Warning, WeightsmithError } from '../errors.js';
import type { Fitting, Output, OutputFormat, Space } from '../formats/shared/format.js';
import type { ImportanceMatrix } from '../recipes/importance/matrix.js';
import { describeNeed, isUsuallyMeasured } from '../recipes/importance/need.js';
import { typeName } from '../recipes/rules/recover.js';
import { type TypedTensor, tensorBytes } from '../tensor/draft.js';
import { describeTensors } from '../text/phrases.js';
import type { Candidate } from './context.js';

export interface Contender {
  readonly tensor: TypedTensor;
  /** Smallest first. */
  readonly candidates: readonly Candidate[];
}

export function fittingOf({ output }: OutputFormat): Promise<Fitting> {
  return (output.fitting as NonNullable<Output['fitting']>)();
}

/** Gives `--types` in capitals. */
export async function checkedTypes(types: readonly string[], format: OutputFormat): Promise<string[]> {
  if (types.length === 0) throw new WeightsmithError('usage', '--types needs at least one type, as in q4_k,q6_k.');
  const { canWrite, typesHelp } = await fittingOf(format);
  return types.map((written) => {
    const type = written.toUpperCase();
    if (canWrite(type)) return type;
    const found = `--types: "${written}" is not a tensor type that can be written to ${format.name.toUpperCase()}.`;
    throw new WeightsmithError('usage', `${found} Those are ${typesHelp}.`);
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
