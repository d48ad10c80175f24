// Has the workers encode a plan's items into their files, and checks each unit as it is finished.

import { writeExactly } from '../io/descriptor.js';
import type { Source } from '../io/source.js';
import type { PlannedTensor } from '../plan/plan.js';
import { refinesUnit } from '../plan/units.js';
import { byteLength, encodingOf, type Finishing, rowLength, subtensorLengths, valueCount } from '../tensor/encoding.js';
import { repacks } from '../tensor/repack.js';
import type { View } from '../tensor/view.js';
import type { TensorInfo } from '../tensor/weight.js';
import { type FeedOptions, importanceReader, type Read, spillsFor, unitWork } from './feed.js';
import { checkFindings, type ValuePolicy } from './findings.js';
import { encodingOfItem, type Item, type Items, type NumberedUnit, outputOf, type Placed, withUnits } from './items.js';
import { type StoredUnit, splitsBlocks } from './load-unit.js';
import type { Sources } from './spills.js';
import { Checksum, type Outputs } from './store.js';
import type { EngineThreads, WritingTask, WritingWork } from './threads.js';
import type { FinishedUnit } from './worker.js';

/** The items to encode, what they are read from, and who hears of the results. */
interface Encoder extends ValuePolicy {
  readonly items: Items;
  readonly sources: Sources;
  /** The file that the tensors' `importance` points into. */
  readonly importanceFile: Source | undefined;
  /** The result of a unit that is in the files already. No worker is asked for it. */
  kept(unit: NumberedUnit): FinishedUnit | undefined;
  /** Hears of every unit, in order. `tensor` is the first of its item. */
  onUnit(tensor: PlannedTensor, unit: NumberedUnit, finished: FinishedUnit): void;
  /** Hears of each read of a finished unit, with its bytes if they were fetched. Those stay until it resolves. */
  onRead(read: Read, fetched: Uint8Array | undefined): Promise<void>;
}

/** Where the units of one item go. */
interface Sink extends Outputs {
  /** Says that the next values have been encoded and written. Gives the checksum of whatever it then writes itself. */
  wrote(values: number): bigint;
}

/** Shared memory is freed only when every thread has collected it, so it is used again instead. */
class SharedBuffers {
  readonly #free: SharedArrayBuffer[] = [];

  take(bytes: number): SharedArrayBuffer {
    const size = 2 ** Math.ceil(Math.log2(bytes));
    const index = this.#free.findIndex(({ byteLength }) => byteLength === size);
    return index < 0 ? new SharedArrayBuffer(size) : (this.#free.splice(index, 1)[0] as SharedArrayBuffer);
  }

  giveBack(buffer: SharedArrayBuffer): void {
    this.#free.push(buffer);
  }
}

/** Some subtensors can be made only once all the weight's blocks are encoded. Until then their scales wait in memory. */
function holdingSink(item: Item, { shape }: TensorInfo, finishing: Finishing, buffers: SharedBuffers): Sink {
  const [codes, ...later] = item;
  const dtype = finishing.blocks;
  let valuesLeft = valueCount(shape);
  const blocks = Math.ceil(valuesLeft / encodingOf(dtype).blockValues);
  const buffer = buffers.take(byteLength('F32', blocks));
  return {
    dtype,
    outputs: [outputOf(codes), { kind: 'memory', memory: new Uint8Array(buffer, 0, byteLength('F32', blocks)) }],
    wrote(values) {
      codes.file.wrote(codes.tensor, Math.ceil(subtensorLengths(dtype, values)[0] ?? 0));
      valuesLeft -= values;
      if (valuesLeft > 0) return 0n;
      const checksum = new Checksum();
      for (const [index, made] of finishing.finish(shape, new Float32Array(buffer, 0, blocks)).entries()) {
        const { tensor, file } = later[index] as Placed;
        const bytes = new Uint8Array(made.buffer, made.byteOffset, made.byteLength);
        writeExactly(file.local, tensor.offset, bytes);
        file.wrote(tensor, bytes.length);
        checksum.add(index + 1, bytes);
      }
      buffers.giveBack(buffer);
      return checksum.digest();
    },
  };
}

function sinkFor(item: Item, buffers: SharedBuffers): Sink {
  const { weight, finishing } = encodingOfItem(item);
  if (finishing) return holdingSink(item, weight, finishing, buffers);
  return {
    dtype: weight.dtype,
    outputs: item.map(outputOf),
    wrote(values) {
      const lengths = subtensorLengths(weight.dtype, values);
      for (const [index, { tensor, file }] of item.entries()) file.wrote(tensor, lengths[index] ?? 0);
      return 0n;
    },
  };
}

/** For an item that an earlier run wrote whole. */
function finishedSink(item: Item): Sink {
  for (const { file, tensor } of item) file.wrote(tensor, tensor.bytes);
  return { dtype: encodingOfItem(item).blocks, outputs: [], wrote: () => 0n };
}

function taskOf(view: View, conversion: WritingTask['conversion'], unit: StoredUnit, start: number): WritingTask {
  const { shuffle } = view;
  if (view.transposed) return { kind: 'transpose', unit, conversion, start, rowLength: rowLength(view.shape) };
  const isCopy = conversion.dtype === view.dtype && !view.map && !splitsBlocks(shuffle, view.dtype);
  if (isCopy) return { kind: 'copy', unit, conversion, start, shuffle };
  return { kind: repacks(view, conversion.dtype) ? 'repack' : 'encode', unit, conversion, start, shuffle };
}

function workOf(encoder: Encoder, tensor: PlannedTensor, sink: Sink, unit: NumberedUnit): WritingWork {
  const { sources, overflow } = encoder;
  const { view } = tensor;
  const { dtype, outputs } = sink;
  const { extent } = unit;
  const mapType = view.mapsInStoredType ? view.dtype : undefined;
  const conversion = { dtype, outputs, map: view.map, mapType, overflow, isRefined: refinesUnit(tensor, unit) };
  const mayKeep = encoder.keepsNonFinite || tensor.role === 'bound';
  const keepsNonFinite = mayKeep && (dtype === view.dtype || encodingOf(dtype).kind === 'float');
  const known = encoder.kept(unit);
  const work: WritingWork = unitWork<WritingTask, FinishedUnit>(sources, view.dtype, unit, {
    readImportance: importanceReader(encoder.importanceFile, tensor, unit),
    task: (stored) => taskOf(view, conversion, stored, unit.start),
    finish({ findings, checksum }, fetched) {
      const subject = `${sources.get(extent.file)?.location}: tensor ${extent.tensor}`;
      checkFindings(subject, dtype, findings, { keepsNonFinite, overflow });
      const closingChecksum = sink.wrote(extent.values);
      encoder.onUnit(tensor, unit, known ?? { findings, checksum: checksum ^ closingChecksum });
      return Promise.all(work.reads.map((read, index) => encoder.onRead(read, fetched[index])));
    },
  });
  return known ? { ...work, reads: [], bytes: 0, known } : work;
}

export async function encodeItems(encoder: Encoder, threads: EngineThreads, options: FeedOptions): Promise<void> {
  const { items, sources } = encoder;
  const buffers = new SharedBuffers();

  function* work(): Generator<WritingWork> {
    for (const [item, units] of withUnits(items)) {
      const isKept = units.length > 0 && units.every((unit) => encoder.kept(unit));
      const sink = isKept ? finishedSink(item) : sinkFor(item, buffers);
      for (const unit of units) yield workOf(encoder, item[0].tensor, sink, unit);
    }
  }

  const views = Array.from(items, ([{ tensor }]) => tensor.view);
  await threads.write(work(), spillsFor(sources, views), options);
}
