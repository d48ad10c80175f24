// A model on its way out: tensors that have their types but no place in a file yet, and what those types do to them.
import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { describeTensors } from '../text/phrases.js';
import { byteLength, encodingOf, FLOAT_TYPES, rowLength, valueCount } from './encoding.js';
import { isMerged } from './low-rank.js';
import { repacks } from './repack.js';
import type { StoredSubtensor } from './values.js';
import { type NamedView, sourceNames, type View } from './view.js';
import type { TensorInfo } from './weight.js';

export interface Dropped {
  readonly name: string;
  readonly reason: string;
}

/** Where a tensor's importances lie in the importance matrix's file: a row of f32 sums for each of its matrices. */
export interface Importance {
  readonly offset: number;
  /** What each row of sums is divided by. Zero marks an expert that was never used, whose columns all count as one. */
  readonly divisors: readonly number[];
  /** Set where the tensor's columns are not those of the rows in the file: how long those are, and each column's place. */
  readonly moved?: { readonly rowLength: number; readonly places: readonly number[] };
}

/** Says that a tensor is one of those in which a weight is stored. */
export interface Subtensor {
  readonly weight: TensorInfo;
  readonly index: number;
  /** If so, its view is the whole weight's, and one encoding fills all of them. Otherwise it is written alone. */
  readonly encoded: boolean;
}

/** A tensor with its output type, but no place in a file yet. */
export interface TypedTensor extends NamedView, TensorInfo {
  readonly reason: string;
  readonly importance?: Importance;
  /** Set where it is encoded by its type's refined search. */
  readonly isRefined?: boolean;
  /** The weights that share its global scale, itself among them. They all have the same array. */
  readonly peers?: readonly View[];
  readonly subtensor?: Subtensor;
  /** Its name in an importance matrix, if it has been renamed since. */
  readonly measuredAs?: string;
}

/** A model in its output dialect. */
export interface Draft {
  readonly tensors: readonly TypedTensor[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

export function typed({ name, view, role }: NamedView, dtype: string, reason: string): TypedTensor {
  return { name, view, role, shape: view.shape, dtype, reason };
}

export const kept = (tensor: NamedView): TypedTensor =>
  typed(tensor, tensor.view.widenedFrom ?? tensor.view.dtype, 'kept');

export function droppedWarnings(dropped: readonly Dropped[]): Warning[] {
  return [...groupBy(dropped, ({ reason }) => reason)].map(([reason, tensors]) => ({
    code: 'dropped-tensors',
    message: `Left out ${describeTensors(tensors)}: ${reason}.`,
  }));
}

/** What happens to a tensor's numbers on their way. Moving them about does not count. */
export type Treatment = 'copied' | 'cast' | 'computed' | 'decoded' | 'quantized' | 'repacked' | 'requantized';

/** The tensors that a prequantized weight is stored in, if the view is all of it, unchanged. */
export function prequantizedSubtensors(view: View): readonly StoredSubtensor[] | undefined {
  const { extents, shuffle, transposed, map } = view;
  const [extent] = extents;
  const stored = extent?.packed?.packing.stored;
  const isWhole = extents.length === 1 && extent?.values === stored?.values;
  return isWhole && !shuffle && !transposed && !map ? stored?.subtensors : undefined;
}

/** Values that move singly, or in pieces smaller than a block, have to be decoded. */
function breaksBlocks({ dtype, shuffle, transposed, map }: View): boolean {
  const { blockValues } = encodingOf(dtype);
  return Boolean(transposed || map) || (shuffle?.width ?? blockValues) % blockValues !== 0;
}

/** `dtype` is the type of the whole weight that the view becomes. */
export function treatmentOf(view: View, dtype: string): Treatment {
  const [from, to] = [encodingOf(view.dtype), encodingOf(dtype)];
  if (from.kind !== 'quantized') {
    if (to.kind === 'quantized') return 'quantized';
    if (view.constant || view.map || view.widenedFrom || isMerged(view)) return 'computed';
    return dtype === view.dtype ? 'copied' : 'cast';
  }
  if (to.kind !== 'quantized') return 'decoded';
  if (dtype !== view.dtype) return repacks(view, dtype) ? 'repacked' : 'requantized';
  return (from.loadedAs ? prequantizedSubtensors(view) : !breaksBlocks(view)) ? 'copied' : 'requantized';
}

export function isRequantized({ dtype, view }: TypedTensor): boolean {
  return treatmentOf(view, dtype) === 'requantized';
}

/** The tensors in which a weight is stored: itself, or those of its encoding. */
export function subtensorsOf({ name, dtype, shape }: TensorInfo): TensorInfo[] {
  const { finishing, subtensors, blockValues } = encodingOf(dtype);
  if (finishing)
    return finishing.subtensors(shape).map(({ suffix, ...stored }) => ({ name: name + suffix, ...stored }));
  if (!subtensors) return [{ name, dtype, shape }];
  const blocksPerRow = rowLength(shape) / blockValues;
  return subtensors.map((subtensor) => ({
    name: name.replace(/weight$/, subtensor.suffix),
    dtype: subtensor.dtype,
    shape: [...shape.slice(0, -1), (blocksPerRow * subtensor.blockBytes) / byteLength(subtensor.dtype, 1)],
  }));
}

export function tensorBytes(tensor: TypedTensor): number {
  return subtensorsOf(tensor).reduce((sum, { dtype, shape }) => sum + byteLength(dtype, valueCount(shape)), 0);
}

/** The float type that a tensor has, or that it is decoded to. */
export function floatTypeOf({ dtype }: TypedTensor): string {
  const floatType = encodingOf(dtype).floatType ?? dtype;
  return FLOAT_TYPES.includes(floatType) ? floatType : 'F32';
}

/** Refuses, while planning, a tensor that needs a kernel which does not exist. */
export function checkConvertible(tensors: readonly TypedTensor[]): void {
  for (const { name, view, dtype, reason } of tensors) {
    if (dtype === view.dtype && !view.transposed && !view.map) continue;
    if (repacks(view, dtype)) continue;
    const { encodes, finishing } = encodingOf(dtype);
    if (!encodes && !finishing && dtype !== view.dtype) {
      throw new WeightsmithError(
        'unsupported',
        `Tensor ${name} is to be ${dtype} by ${reason}, but that type cannot be written. Choose another.`,
      );
    }
    if (!encodingOf(view.dtype).decodes) {
      const found = `Tensor ${sourceNames(view).join(', ')} is ${view.dtype}, which can be copied but not converted to ${dtype}.`;
      throw new WeightsmithError('unsupported', `${found} Start from a float version of the model.`);
    }
  }
}
