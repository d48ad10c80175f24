// A plan's work in its fixed order: item by item, and unit by unit.

import { extended } from '../extended.js';
import { groupBy } from '../group-by.js';
import type { LocalFile } from '../io/descriptor.js';
import type { PlannedTensor } from '../plan/plan.js';
import { importanceSpan, leadsItsWork, sourceBytes, type Unit, unitsOf } from '../plan/units.js';
import { blocksOf, encodingOf, type Finishing, rowLength, subtensorLengths } from '../tensor/encoding.js';
import { wholeBlocks } from '../tensor/load-values.js';
import type { View } from '../tensor/view.js';
import type { TensorInfo } from '../tensor/weight.js';
import { type FileOutput, placementOf, type Written } from './store.js';

/** A file that is being filled. */
export interface TargetFile {
  readonly local: LocalFile;
  /** Hears that the next `bytes` of a tensor have been written. */
  wrote(tensor: PlannedTensor, bytes: number): void;
}

/** A tensor with its file. */
export interface Placed {
  readonly tensor: PlannedTensor;
  readonly file: TargetFile;
}

/** What one view fills: a tensor, or in order all the subtensors of a weight that is encoded. */
export type Item = readonly [Placed, ...Placed[]];

export interface NumberedUnit extends Unit {
  /** The same on every run of a plan. */
  readonly number: number;
  readonly isLast: boolean;
  /** What it counts for in the progress. Of items that share a view, only one counts. */
  readonly sourceBytes: number;
}

/** A file with what the workers fill in it. */
export interface Filled {
  readonly file: TargetFile;
  readonly tensors: readonly PlannedTensor[];
}

type Sharing<Each> = [Each, ...Each[]];

function tensorsByView(files: readonly Filled[]): Map<View, Placed[]> {
  const placed = files.flatMap(({ file, tensors }) => tensors.map((tensor) => ({ tensor, file })));
  return groupBy(placed, ({ tensor }) => tensor.view);
}

/** A plan's items, in order. Most are made only as they are needed, since there may be a million. */
export class Items {
  readonly #files: readonly Filled[];
  /** Of the weights that are encoded into several tensors, by name. */
  readonly #encoded: ReadonlyMap<string, Item>;
  /** Set where each view fills a tensor in each of several outputs. */
  readonly #byView: ReadonlyMap<View, Placed[]> | undefined;

  constructor(files: readonly Filled[], sharesViews = false) {
    this.#files = files;
    this.#byView = sharesViews ? tensorsByView(files) : undefined;
    const placed = files.flatMap(({ file, tensors }) =>
      tensors.filter(({ subtensor }) => subtensor?.encoded).map((tensor) => ({ tensor, file })),
    );
    placed.sort((a, b) => (a.tensor.subtensor?.index ?? 0) - (b.tensor.subtensor?.index ?? 0));
    this.#encoded = groupBy(placed, ({ tensor }) => tensor.subtensor?.weight.name ?? '');
  }

  /** Gives the items of each view together. There is more than one only where outputs share views. */
  *[Symbol.iterator](): Generator<Sharing<Item>> {
    if (this.#byView) {
      for (const placed of this.#byView.values()) yield placed.map((each): Item => [each]) as Sharing<Item>;
      return;
    }
    for (const { file, tensors } of this.#files) {
      for (const tensor of tensors) {
        if (!leadsItsWork(tensor)) continue;
        yield [(tensor.subtensor?.encoded && this.#encoded.get(tensor.subtensor.weight.name)) || [{ tensor, file }]];
      }
    }
  }

  /** Of all their tensors. */
  get bytes(): number {
    return this.#files.reduce((sum, { tensors }) => tensors.reduce((own, { bytes }) => own + bytes, sum), 0);
  }

  some(test: (item: Item) => unknown): boolean {
    for (const sharing of this) if (sharing.some(test)) return true;
    return false;
  }
}

/** The weight that an item stores, and the encoding of the blocks that the workers write for it. */
export function encodingOfItem([{ tensor }]: Item): { weight: TensorInfo; finishing?: Finishing; blocks: string } {
  const weight = tensor.subtensor?.encoded ? tensor.subtensor.weight : tensor;
  return { weight, finishing: encodingOf(weight.dtype).finishing, blocks: blocksOf(weight) };
}

/** How many of an item's tensors the workers write. The others are made when the weight is finished. */
export function streamedCount(item: Item): number {
  const { blocks, finishing } = encodingOfItem(item);
  return (encodingOf(blocks).subtensors?.length ?? 1) - (finishing?.holdsScales ? 1 : 0);
}

/** Items that share a view are cut alike. */
export function* withUnits(items: Items): Generator<Sharing<[Item, NumberedUnit[]]>> {
  let number = 0;
  for (const sharing of items) {
    const { view } = sharing[0][0].tensor;
    const units = [...unitsOf(view, Math.min(...sharing.map(([{ tensor }]) => importanceSpan(tensor))))];
    const numbered = (counts: boolean): NumberedUnit[] =>
      units.map((unit, index) =>
        extended(unit, {
          number: number++,
          isLast: index === units.length - 1,
          sourceBytes: counts ? sourceBytes(unit.extent, view.dtype) : 0,
        }),
      );
    yield sharing.map((item, place) => [item, numbered(place === 0)]) as Sharing<[Item, NumberedUnit[]]>;
  }
}

export const outputOf = ({ tensor, file }: Placed): FileOutput => ({
  kind: 'file',
  file: file.local,
  ...placementOf(tensor),
});

/** Where a unit's bytes lie, in each of its item's subtensors. */
export function writtenBy(item: Item, unit: NumberedUnit): Written[] {
  const { blocks } = encodingOfItem(item);
  const streamed = streamedCount(item);
  const { view } = item[0].tensor;
  // A transposed unit has a piece of each of the output's rows.
  const [rows, values] = view.transposed ? [unit.columns, unit.rows] : [1, wholeBlocks(blocks, unit.extent.values)];
  const [starts, lengths, steps] = [unit.start, values, rowLength(view.shape)].map((each) =>
    subtensorLengths(blocks, each),
  );
  return item.map((placed, subtensor) => {
    const output = outputOf(placed);
    if (subtensor >= streamed) return { output, start: 0, bytes: output.bytes, rows: unit.isLast ? 1 : 0, step: 0 };
    const [start = 0, bytes = 0, step = 0] = [starts?.[subtensor], lengths?.[subtensor], steps?.[subtensor]];
    return { output, start, bytes, rows, step };
  });
}
