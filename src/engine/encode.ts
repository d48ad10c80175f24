// Has the workers encode a plan's items into their files, and checks each unit as it is finished.

import { writeExactly } from '../io/descriptor.js';
import type { Source } from '../io/source.js';
import type { PlannedTensor } from '../plan/plan.js';
import { refinesUnit } from '../plan/units.js';
import { byteLength, encodingOf, rowLength, subtensorLengths, valueCount } from '../tensor/encoding.js';
import { repacks } from '../tensor/repack.js';
import type { View } from '../tensor/view.js';
import { type FeedOptions, importanceReader, type Read, spillsFor, unitWork } from './feed.js';
import { checkFindings, type ValuePolicy } from './findings.js';
import {
  encodingOfItem,
  type Item,
  type Items,
  type NumberedUnit,
  outputOf,
  type Placed,
  streamedCount,
  withUnits,
} from './items.js';
import { type StoredUnit, splitsBlocks } from './load-unit.js';
import { Peaks } from './peaks.js';
import type { Sources } from './spills.js';
import { Checksum, type Outputs } from './store.js';
import type { EngineThreads, WritingWork } from './threads.js';
import { together } from './together.js';
import type { FinishedUnit, RowsTask, WritingTask } from './worker.js';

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
  wrote(values: number, globalScale: number | undefined): bigint;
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

/** Writes the subtensors that can be made only once all of a weight's blocks are encoded. Gives their checksum. */
function writeFinished(item: Item, made: readonly ArrayBufferView[]): bigint {
  const checksum = new Checksum();
  for (const [place, view] of made.entries()) {
    const index = item.length - made.length + place;
    const { tensor, file } = item[index] as Placed;
    const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
    writeExactly(file.local, tensor.offset, bytes);
    file.wrote(tensor, bytes.length);
    checksum.add(index, bytes);
  }
  return checksum.digest();
}

function sinkFor(item: Item, buffers: SharedBuffers): Sink {
  const { weight, finishing, blocks: dtype } = encodingOfItem(item);
  const streamed = item.slice(0, streamedCount(item));
  let valuesLeft = valueCount(weight.shape);
  // Scales that are held back wait in memory.
  const held = finishing?.holdsScales ? Math.ceil(valuesLeft / encodingOf(dtype).blockValues) : 0;
  const buffer = held > 0 ? buffers.take(byteLength('F32', held)) : undefined;
  const memory = buffer && new Uint8Array(buffer, 0, byteLength('F32', held));
  return {
    dtype,
    outputs: [...streamed.map(outputOf), ...(memory ? [{ kind: 'memory', memory } as const] : [])],
    wrote(values, globalScale) {
      const lengths = subtensorLengths(dtype, values);
      for (const [index, { tensor, file }] of streamed.entries()) file.wrote(tensor, Math.ceil(lengths[index] ?? 0));
      valuesLeft -= values;
      if (!finishing || valuesLeft > 0) return 0n;
      const scales = buffer ? new Float32Array(buffer, 0, held) : new Float32Array();
      const checksum = writeFinished(item, finishing.finish({ shape: weight.shape, scales, globalScale }));
      if (buffer) buffers.giveBack(buffer);
      return checksum;
    },
  };
}

/** For an item that an earlier run wrote whole. */
function finishedSink(item: Item): Sink {
  for (const { file, tensor } of item) file.wrote(tensor, tensor.bytes);
  return { dtype: encodingOfItem(item).blocks, outputs: [], wrote: () => 0n };
}

function taskOf(view: View, conversion: RowsTask['conversion'], unit: StoredUnit, start: number): WritingTask {
  const { shuffle } = view;
  if (view.transposed) return { kind: 'transpose', unit, conversion, start, rowLength: rowLength(view.shape) };
  const isCopy = conversion.dtype === view.dtype && !view.map && !splitsBlocks(shuffle, view.dtype);
  if (isCopy) return { kind: 'copy', unit, conversion, start, shuffle };
  return { kind: repacks(view, conversion.dtype) ? 'repack' : 'encode', unit, conversion, start, shuffle };
}

function workOf(encoder: Encoder, item: Item, sink: Sink, unit: NumberedUnit, peak?: Promise<number>): WritingWork {
  const [{ tensor }] = item;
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
    task: async (stored) => taskOf(view, peak ? { ...conversion, peak: await peak } : conversion, stored, unit.start),
    finish({ findings, checksum, globalScale }, fetched) {
      const subject = `${sources.get(extent.file)?.location}: tensor ${extent.tensor}`;
      checkFindings(subject, encodingOfItem(item).weight.dtype, findings, { keepsNonFinite, overflow });
      const closingChecksum = sink.wrote(extent.values, globalScale);
      encoder.onUnit(tensor, unit, known ?? { findings, checksum: checksum ^ closingChecksum });
      return Promise.all(work.reads.map((read, index) => encoder.onRead(read, fetched[index])));
    },
  });
  return known ? { ...work, reads: [], bytes: 0, known } : { ...work, bytes: unit.sourceBytes };
}

export async function encodeItems(encoder: Encoder, threads: EngineThreads, options: FeedOptions): Promise<void> {
  const { items, sources } = encoder;
  const buffers = new SharedBuffers();
  const peaks = new Peaks(sources);

  function* workOfItem(item: Item, units: readonly NumberedUnit[]): Generator<WritingWork> {
    const isKept = units.length > 0 && units.every((unit) => encoder.kept(unit));
    const sink = isKept ? finishedSink(item) : sinkFor(item, buffers);
    const peers = isKept ? undefined : item[0].tensor.peers;
    if (peers) yield* peaks.workFor(peers);
    for (const unit of units) yield workOf(encoder, item, sink, unit, peers && peaks.of(peers));
  }

  function* work(): Generator<WritingWork | ReturnType<typeof together>> {
    for (const [first, ...others] of withUnits(items)) {
      const besides = others.map((each) => workOfItem(...each));
      for (const own of workOfItem(...first)) {
        yield others.length === 0 ? own : together([own, ...besides.map((each) => each.next().value)]);
      }
    }
  }

  // One list alone is made, since there may be a million tensors.
  const views = Array.from(items, ([[{ tensor }]]) => tensor.view);
  const allPeers = new Set<readonly View[]>();
  for (const [[{ tensor }]] of items) if (tensor.peers) allPeers.add(tensor.peers);
  for (const peers of allPeers) views.push(...peers);
  await threads.write(work(), spillsFor(sources, views), options);
}
