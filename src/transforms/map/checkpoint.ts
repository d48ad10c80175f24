// Makes a map's result into a checkpoint, which every planner takes like any other.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import { subtensorsOf } from '../../tensor/draft.js';
import { byteLength, encodingOf, valueCount } from '../../tensor/encoding.js';
import { rounded } from '../../tensor/rearrange.js';
import type { Weight } from '../../tensor/weight.js';
import { describeTensors } from '../../text/phrases.js';
import type { Mapped } from './apply.js';
import { followedConfig } from './config.js';
import type { MappedTensor } from './tensor.js';

const stemOf = (name: string): string => name.replace(/weight$/, '');

/** The names under which it would be stored. Those of a quantized weight's parts are made from its own. */
function storedNames({ name, view, sources: [source], depth, namedBy }: MappedTensor): string[] {
  const published = depth === 0 ? source.subtensors : undefined;
  if (!published && !encodingOf(view.dtype).subtensors) return [name];
  if (namedBy && source.name.endsWith('.weight') && !name.endsWith('.weight')) {
    throw namedBy.fault(`${source.name} is quantized, so its new name must end in .weight, and ${name} does not.`);
  }
  if (!published) return subtensorsOf({ name, ...view }).map((subtensor) => subtensor.name);
  return published.map((subtensor) => stemOf(name) + subtensor.name.slice(stemOf(source.name).length));
}

function checkNames(tensors: readonly MappedTensor[]): void {
  const owners = new Map<string, MappedTensor>();
  for (const tensor of tensors) {
    for (const name of new Set([tensor.name, ...storedNames(tensor)])) {
      const rival = owners.get(name);
      const step = tensor.namedBy ?? rival?.namedBy;
      if (rival && step) {
        const found = `${rival.sources[0].name} and ${tensor.sources[0].name} are both mapped to ${name}.`;
        throw step.fault(`${found} Keep what tells them apart in the new name, or drop one.`);
      }
      owners.set(name, tensor);
    }
  }
}

/** No file can hold values that are decoded but have no type yet. The planners settle that only for the hf dialect. */
function settled(tensor: MappedTensor): MappedTensor {
  const { name, view } = tensor;
  const { loadedAs, floatType = 'F32' } = encodingOf(view.dtype);
  if (!loadedAs || tensor.depth === 0) return tensor;
  const overflow = `Tensor ${name} has a value beyond ${floatType}. Cast it to f32 in the map.`;
  return { ...tensor, view: rounded(view, floatType, overflow) };
}

/** The same, with a type for each tensor that a step had to decode, and a warning of what may surprise. */
export function completed(checkpoint: Checkpoint, mapped: Mapped): Mapped {
  const warnings: Warning[] = [...mapped.warnings];
  const tensors = checkpoint.dialect === 'hf' ? mapped.tensors : mapped.tensors.map(settled);
  const decoded = tensors.filter((tensor, index) => tensor !== mapped.tensors[index]);
  if (decoded.length > 0) {
    const message = `The map moves values between blocks, so ${describeTensors(decoded)} will be decoded. Quantizing them again adds to their error.`;
    warnings.push({ code: 'dequantized', message });
  }
  const sign = checkpoint.dialect === 'gguf' ? undefined : quantizationSign(checkpoint);
  if (sign) {
    const message = `This model is quantized in a way that is not decoded (${sign}). So the map takes each part of a weight for a tensor of its own, and must treat them alike.`;
    warnings.push({ code: 'ungrouped-parts', message });
  }
  return { ...mapped, tensors, warnings };
}

function weightOf({ name, view: { dtype, shape, extents }, sources: [first], depth }: MappedTensor): Weight {
  if (depth === 0) return name === first.name ? first : { ...first, name, extents };
  const { source, offset } = first;
  return { name, dtype, shape, extents, source, offset, bytes: byteLength(dtype, valueCount(shape)) };
}

/** It refuses two tensors of one name. Its warnings are only those that arise here. */
export function mappedCheckpoint(checkpoint: Checkpoint, mapped: Mapped): Checkpoint {
  checkNames(mapped.tensors);
  const weights = new Map(mapped.tensors.map((tensor) => [tensor.name, weightOf(tensor)]));
  if (checkpoint.dialect === 'gguf') return { ...checkpoint, weights, warnings: [] };
  return { ...checkpoint, weights, ...followedConfig(checkpoint, mapped) };
}
