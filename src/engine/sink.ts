import { subtensorLengths } from '../tensor/encoding.js';
import { Checksum } from './checksum.js';
import { HeldScales, type SharedBuffers } from './held-scales.js';
import { encodingOfItem, type Item, type Placed } from './items.js';
import type { Conversion, FileOutput } from './task.js';

/** Where the units of one item go. */
export interface Sink extends Pick<Conversion, 'dtype' | 'outputs'> {
  /** Says that the next values have been encoded and written. Gives the checksum of whatever it then writes itself. */
  wrote(values: number): bigint;
}

export const outputOf = ({ tensor, file }: Placed): FileOutput => file.outputFor(tensor);

function heldSink(item: Item, held: HeldScales): Sink {
  const [codes] = item;
  return {
    dtype: held.dtype,
    outputs: [outputOf(codes), { memory: held.memory }],
    wrote(values) {
      const checksum = new Checksum();
      codes.file.wrote(codes.tensor, Math.ceil(subtensorLengths(held.dtype, values)[0] ?? 0));
      held.encoded(values, (index, bytes) => {
        item[index]?.file.writeWhole(item[index].tensor, bytes);
        checksum.add(index, bytes);
      });
      return checksum.digest();
    },
  };
}

export function sinkFor(item: Item, buffers: SharedBuffers): Sink {
  const { weight, finishing } = encodingOfItem(item);
  if (finishing) return heldSink(item, new HeldScales(finishing, weight, buffers));
  return {
    dtype: weight.dtype,
    outputs: item.map(outputOf),
    wrote(values) {
      const lengths = subtensorLengths(weight.dtype, values);
      for (const [index, subtensor] of item.entries()) subtensor.file.wrote(subtensor.tensor, lengths[index] ?? 0);
      return 0n;
    },
  };
}

/** For an item that an earlier run wrote whole. */
export function finishedSink(item: Item): Sink {
  for (const { file, tensor } of item) file.wrote(tensor, tensor.bytes);
  return { dtype: encodingOfItem(item).blocks, outputs: [], wrote: () => 0n };
}
