import { finishingOf } from '../encodings/finishing.js';
import { partLengths } from '../encodings/registry.js';
import type { PlannedTensor } from '../plan/plan.js';
import { HeldScales, type SharedBuffers } from './held-scales.js';
import type { OutputFile } from './output-file.js';
import type { Destination } from './task.js';

/** A tensor with its file. */
export interface Placed {
  readonly tensor: PlannedTensor;
  readonly file: OutputFile;
}

/** Where the units of one view go. */
export interface Sink extends Pick<Destination, 'dtype' | 'outputs'> {
  /** Says that the next values have been encoded and written. */
  wrote(values: number): void;
}

const outputOf = ({ tensor, file }: Placed): Destination['outputs'][number] => file.outputFor(tensor);

function heldSink(parts: readonly [Placed, ...Placed[]], held: HeldScales): Sink {
  const [codes] = parts;
  return {
    dtype: held.dtype,
    outputs: [outputOf(codes), { memory: held.memory }],
    wrote(values) {
      codes.file.wrote(codes.tensor, Math.ceil(partLengths(held.dtype, values)[0] ?? 0));
      held.encoded(values, (index, bytes) => parts[index]?.file.writeWhole(parts[index].tensor, bytes));
    },
  };
}

/** `parts` are one tensor, or in order all those that one encoding fills. */
export function sinkFor(parts: readonly [Placed, ...Placed[]], buffers: SharedBuffers): Sink {
  const [{ tensor }] = parts;
  const weight = tensor.part?.encoded ? tensor.part.weight : tensor;
  const finishing = finishingOf(weight.dtype);
  if (finishing) return heldSink(parts, new HeldScales(finishing, weight, buffers));
  return {
    dtype: weight.dtype,
    outputs: parts.map(outputOf),
    wrote(values) {
      const lengths = partLengths(weight.dtype, values);
      for (const [index, part] of parts.entries()) part.file.wrote(part.tensor, lengths[index] ?? 0);
    },
  };
}
