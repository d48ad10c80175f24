// A plan's work in its fixed order: item by item, and unit by unit.

import { extended } from '../extended.js';
import { groupBy } from '../group-by.js';
import type { Plan, PlannedFile, PlannedTensor } from '../plan/plan.js';
import { type Unit, unitsOf } from '../plan/units.js';
import { encodingOf, type Finishing } from '../tensor/encoding.js';
import type { View } from '../tensor/view.js';
import type { TensorInfo } from '../tensor/weight.js';
import { importanceSpan } from './importance.js';
import type { OutputFile } from './output-file.js';

/** A tensor with its file. */
export interface Placed {
  readonly tensor: PlannedTensor;
  readonly file: OutputFile;
}

/** What one view fills: a tensor, or in order all the parts of a weight that is encoded. */
export type Item = readonly [Placed, ...Placed[]];

export interface NumberedUnit extends Unit {
  /** The same on every run of a plan. */
  readonly number: number;
  readonly isLast: boolean;
}

/** What the workers fill in a file: its tensors, or for a copied side file all of it. */
export function contentsOf({ name, bytes, tensors, copyOf }: PlannedFile): readonly PlannedTensor[] {
  if (copyOf === undefined) return tensors;
  const view: View = {
    dtype: 'U8',
    shape: [bytes],
    extents: [{ tensor: name, file: copyOf, offset: 0, values: bytes }],
  };
  return [{ name, dtype: view.dtype, shape: view.shape, offset: 0, bytes, view, reason: 'copied' }];
}

/** False for a tensor that its weight's first part brings with it. */
const leadsItsWork = ({ subtensor }: PlannedTensor): boolean => !subtensor?.encoded || subtensor.index === 0;

export function viewsOf({ files }: Pick<Plan, 'files'>): View[] {
  return files
    .flatMap(contentsOf)
    .filter(leadsItsWork)
    .map((tensor) => tensor.view);
}

export function itemsOf(placed: readonly Placed[]): Item[] {
  const encodedSubtensors = placed.filter(({ tensor }) => tensor.subtensor?.encoded);
  const subtensorsByWeight = groupBy(encodedSubtensors, ({ tensor }) => tensor.subtensor?.weight.name ?? '');
  return placed
    .filter(({ tensor }) => leadsItsWork(tensor))
    .map((lead) => {
      const { subtensor } = lead.tensor;
      const subtensors: [Placed, ...Placed[]] = (subtensor?.encoded &&
        subtensorsByWeight.get(subtensor.weight.name)) || [lead];
      return subtensors.sort((a, b) => (a.tensor.subtensor?.index ?? 0) - (b.tensor.subtensor?.index ?? 0));
    });
}

/** The weight that an item stores, and the encoding of the blocks that the workers write for it. */
export function encodingOfItem([{ tensor }]: Item): { weight: TensorInfo; finishing?: Finishing; blocks: string } {
  const weight = tensor.subtensor?.encoded ? tensor.subtensor.weight : tensor;
  const { finishing } = encodingOf(weight.dtype);
  return { weight, finishing, blocks: finishing?.blocks ?? weight.dtype };
}

export function* withUnits(items: readonly Item[]): Generator<[Item, NumberedUnit[]]> {
  let number = 0;
  for (const item of items) {
    const [{ tensor }] = item;
    const units = [...unitsOf(tensor.view, importanceSpan(tensor))];
    yield [item, units.map((unit, index) => extended(unit, { number: number++, isLast: index === units.length - 1 }))];
  }
}
