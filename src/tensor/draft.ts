import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, type Dropped } from '../checkpoint/model.js';
import type { TensorInfo } from '../containers/stored-tensor.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import type { Importance, PlannedFile, Subtensor } from '../plan/plan.js';
import { AFFINE_FLOAT_TYPES } from '../quant/mlx/types.js';
import { describeTensors } from '../text/phrases.js';
import { byteLength, encodingOf, valueCount } from './encoding.js';
import { repacks } from './repack.js';
import { finishingOf, subtensorsOf } from './subtensors.js';
import { treatmentOf } from './treatment.js';
import { type NamedView, sourceNames, viewOf } from './view.js';

/** A tensor with its output type, but no place in a file yet. */
export interface TypedTensor extends NamedView, TensorInfo {
  readonly reason: string;
  readonly importance?: Importance;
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

export function typed({ name, view }: NamedView, dtype: string, reason: string): TypedTensor {
  return { name, view, shape: view.shape, dtype, reason };
}

export const kept = (tensor: NamedView): TypedTensor => typed(tensor, tensor.view.dtype, 'kept');

/** A checkpoint's tensors as they are. */
export function unchangedDraft({ weights }: Checkpoint): Draft {
  const tensors = [...weights.values()].map((weight) => kept({ name: weight.name, view: viewOf(weight) }));
  return { tensors, dropped: [], warnings: [] };
}

export function droppedWarnings(dropped: readonly Dropped[]): Warning[] {
  return [...groupBy(dropped, ({ reason }) => reason)].map(([reason, tensors]) => ({
    code: 'dropped-tensors',
    message: `Left out ${describeTensors(tensors)}: ${reason}.`,
  }));
}

/** A runtime computes in the float type of the matrices, or of their scales. A few F16 ones among others do not count. */
export function outgrownF16Warnings(source: Checkpoint, files: readonly PlannedFile[]): Warning[] {
  const architecture = architectureOfCheckpoint(source);
  if (!architecture?.outgrowsF16) return [];
  const weights = files.flatMap(({ tensors }) => tensors).map((tensor) => tensor.subtensor?.weight ?? tensor);
  const matrices = weights.filter(({ shape }) => shape.length > 1);
  const halves = matrices.filter(({ dtype }) => (encodingOf(dtype).floatType ?? dtype) === 'F16');
  if (2 * halves.length <= matrices.length) return [];
  const found = `The activations of ${architecture.label} pass the largest F16, so in that type they overflow, and it may give NaN or nonsense`;
  return [{ code: 'f16-activations', message: `${found}. Use bf16 or f32.` }];
}

export function isRequantized({ dtype, view }: TypedTensor): boolean {
  return treatmentOf(view, dtype) === 'requantized';
}

export function tensorBytes(tensor: TypedTensor): number {
  return subtensorsOf(tensor).reduce((sum, { dtype, shape }) => sum + byteLength(dtype, valueCount(shape)), 0);
}

/** The float type that a tensor has, or that it is decoded to. */
export function floatTypeOf({ dtype }: TypedTensor): string {
  const floatType = encodingOf(dtype).floatType ?? dtype;
  return AFFINE_FLOAT_TYPES.includes(floatType) ? floatType : 'F32';
}

/** Refuses, while planning, a tensor that needs a kernel which does not exist. */
export function checkConvertible(tensors: readonly TypedTensor[]): void {
  for (const { name, view, dtype, reason } of tensors) {
    if (dtype === view.dtype && !view.transposed && !view.map) continue;
    if (repacks(view, dtype)) continue;
    if (!encodingOf(dtype).encodes && !finishingOf(dtype) && dtype !== view.dtype) {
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
