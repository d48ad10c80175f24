// flash-moe's files, none of which has a header. model_weights.bin holds the tensors other than the experts, and
// model_weights.json says where. The experts have a file for each layer, with no padding:
//
//   | expert 0: gate weight, scales, biases | up weight, scales, biases | down weight, scales, biases | expert 1: …
import { readWhole, type Source } from '../io/source.js';
import { byteLength, valueCount } from '../tensor/encoding.js';
import type { StoredTensor, TensorInfo } from '../tensor/weight.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../text/json.js';
import { formatDocument } from '../text/json-document.js';
import {
  badHeader,
  checkAxes,
  checkName,
  checkNotTruncated,
  inFileOrder,
  isSizeList,
  type Layout,
  placeInOrder,
} from './stored-tensor.js';

export const MANIFEST_NAME = 'model_weights.json';
export const TOKENIZER_NAME = 'tokenizer.bin';
export const VOCABULARY_NAME = 'vocab.bin';
export const BLOB_NAME = 'model_weights.bin';

/** Metal's buffers ask for it. */
const ALIGNMENT = 64;
const DTYPES = ['U32', 'BF16', 'F16', 'F32'];

interface Manifest {
  readonly tensors: readonly StoredTensor[];
  readonly config: JsonObject;
}

export function blobLayout<Tensor extends TensorInfo>(tensors: readonly Tensor[]): Layout<Tensor> {
  return placeInOrder(tensors, ALIGNMENT);
}

export function manifestText(model: string, { tensors, config }: Manifest): string {
  const entries = tensors.map(
    ({ name, offset, bytes, shape, dtype }) => [name, { offset, size: bytes, shape, dtype }] as const,
  );
  return formatDocument({ model, num_tensors: tensors.length, tensors: new Map(entries), config }, { indent: 2 });
}

function parseTensor(source: Source, name: string, entry: unknown): StoredTensor {
  checkName(source, name);
  const { offset, size, shape, dtype } = isJsonObject(entry) ? entry : ({} as JsonObject);
  const isTyped = typeof dtype === 'string' && DTYPES.includes(dtype) && isSizeList(shape);
  const isPlaced = typeof offset === 'number' && isSizeList([offset, size]);
  if (isTyped && isPlaced && size === byteLength(dtype, valueCount(shape))) {
    checkAxes(source, name, shape.length);
    return { name, dtype, shape, offset, bytes: size };
  }
  const fault = `tensor ${name} needs an offset, a shape, one of ${DTYPES.join(', ')}, and the size that those give`;
  throw badHeader(source, fault);
}

export async function readManifest(source: Source, blob: Source): Promise<Manifest> {
  const { tensors: entries, config } = parseJsonObject(await readWhole(source), source.location);
  if (!isJsonObject(entries) || !isJsonObject(config))
    throw badHeader(source, 'it needs the objects "tensors" and "config"');
  const tensors = Object.entries(entries)
    .map(([name, entry]) => parseTensor(source, name, entry))
    .sort(inFileOrder);
  let end = 0;
  for (const { name, offset, bytes } of tensors) {
    if (offset < end) throw badHeader(source, `tensor ${name} overlaps the one before it`);
    end = offset + bytes;
  }
  checkNotTruncated(blob, tensors);
  return { tensors, config };
}

export const PROJECTIONS = ['gate_proj', 'up_proj', 'down_proj'] as const;
/** What the engine has built in. Its experts may have 2 bits instead. */
export const ENGINE_QUANTIZATION = { bits: 4, group: 64, floatType: 'BF16' } as const;
export const EXPERT_BITS: readonly number[] = [4, 2];

export function expertFolder(bits: number): string {
  return bits === ENGINE_QUANTIZATION.bits ? 'packed_experts' : `packed_experts_${bits}bit`;
}

export function layerFileName(bits: number, layer: number): string {
  return `${expertFolder(bits)}/layer_${String(layer).padStart(2, '0')}.bin`;
}

export function expertModule(layer: number, projection: string): string {
  return `model.layers.${layer}.mlp.switch_mlp.${projection}`;
}

/** As in `gate_proj.scales`. */
function componentName({ name }: TensorInfo): string {
  return name.split('.').slice(-2).join('.');
}

/** Interleaves tensors that have the experts along their first axis. */
export function layerLayout<Tensor extends TensorInfo>(components: readonly Tensor[]): Layout<Tensor> {
  const sliceBytes = ({ dtype, shape }: Tensor): number => byteLength(dtype, valueCount(shape.slice(1)));
  const stride = components.reduce((sum, component) => sum + sliceBytes(component), 0);
  let end = 0;
  const tensors = components.map((component) => {
    const offset = end;
    end += sliceBytes(component);
    return { ...component, offset, stride, bytes: byteLength(component.dtype, valueCount(component.shape)) };
  });
  return { header: new Uint8Array(), tensors, bytes: tensors.reduce((sum, { bytes }) => sum + bytes, 0) };
}

/** layout.json, from one layer's components. */
export function layoutText(components: readonly StoredTensor[], layers: number): string {
  const experts = components[0]?.shape[0] ?? 1;
  const described = components.map((component) => ({
    name: componentName(component),
    offset: component.offset,
    size: component.bytes / experts,
    dtype: component.dtype,
    shape: component.shape.slice(1),
  }));
  return formatDocument(
    { expert_size: components[0]?.stride, num_layers: layers, num_experts: experts, components: described },
    { indent: 2 },
  );
}

/** expert_index.json: where each layer's components lie, in files below `modelPath`. */
export function expertIndexText(
  modelPath: string,
  layers: readonly (readonly (StoredTensor & { readonly file: string })[])[],
): string {
  const reads = layers.map((components, layer) => {
    const entries = components.map((component) => {
      const { file, offset, bytes, shape, stride } = component;
      const size = bytes / (shape[0] ?? 1);
      return [
        componentName(component),
        { file, abs_offset: offset, expert_stride: stride ?? size, expert_size: size, total_size: bytes, shape },
      ] as const;
    });
    return [String(layer), new Map(entries)] as const;
  });
  return formatDocument({ model_path: modelPath, expert_reads: new Map(reads) }, { indent: 2 });
}
