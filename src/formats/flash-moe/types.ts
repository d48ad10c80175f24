// Gives each weight the one type that flash-moe's engine assumes for it.
import { ENGINE_QUANTIZATION } from '../../containers/flat.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { affineName, affineOf } from '../../quant/mlx/index.js';
import { isRequantized, kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf, rowLength } from '../../tensor/encoding.js';
import { describeTensors } from '../../text/phrases.js';
import { isQuantizable } from '../mlx/types.js';

export const isExpertStack = ({ name }: { readonly name: string }): boolean => name.includes('.switch_mlp.');

/** The engine decodes in f32, so those are the values that narrower codes should come close to. */
function asEngineReads(tensor: TypedTensor): TypedTensor {
  const affine = affineOf(tensor.view.dtype);
  return affine
    ? { ...tensor, view: { ...tensor.view, dtype: affineName({ ...affine, arithmetic: 'FLASH' }) } }
    : tensor;
}

function engineType(tensor: TypedTensor, expertBits: number): TypedTensor {
  const { name, shape, view } = tensor;
  const { bits: usualBits, group, floatType } = ENGINE_QUANTIZATION;
  const as = (dtype: string): TypedTensor =>
    dtype === view.dtype ? kept(tensor) : typed(tensor, dtype, 'as the engine needs');
  if (!isQuantizable(tensor)) return as(name.endsWith('A_log') ? 'F32' : floatType);
  if (rowLength(shape) % group !== 0) {
    throw new WeightsmithError(
      'unsupported',
      `Tensor ${name} has rows of ${rowLength(shape)}, and flash-moe needs multiples of ${group}. This model cannot be packed.`,
    );
  }
  const affine = { bits: isExpertStack(tensor) ? expertBits : usualBits, group, floatType };
  const dtype = affineName({ ...affine, arithmetic: 'MLX' });
  if (affine.bits === usualBits || dtype === view.dtype) return as(dtype);
  return typed(asEngineReads(tensor), affineName({ ...affine, arithmetic: 'FLASH' }), `--expert-bits ${expertBits}`);
}

export function withEngineTypes(drafted: readonly TypedTensor[], expertBits: number): TypedTensor[] {
  return drafted.map((tensor) => engineType(tensor, expertBits));
}

/** Reports each weight that had another encoding, unless quantizing floats is just what was asked for. */
export function conversionWarnings(tensors: readonly TypedTensor[], quantizesOnRequest: boolean): Warning[] {
  const isQuantized = (dtype: string): boolean => encodingOf(dtype).kind === 'quantized';
  const wasAskedFor = ({ view, dtype }: TypedTensor): boolean =>
    quantizesOnRequest && isQuantized(dtype) && !isQuantized(view.dtype);
  const changed = tensors.filter((tensor) => tensor.dtype !== tensor.view.dtype && !wasAskedFor(tensor));
  const changeOf = ({ view, dtype }: TypedTensor): string => `${view.dtype} to ${dtype}`.replaceAll('FLASH', 'MLX');
  return [...groupBy(changed, changeOf)].map(([change, members]) => ({
    code: isRequantized(members[0]) ? 'requantize' : 'converted',
    message: `For flash-moe's engine, ${describeTensors(members)} will go from ${change}.`,
  }));
}
