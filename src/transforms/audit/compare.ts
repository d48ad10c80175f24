import type { Warning } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { compareBytewise } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import type { Mapped } from '../map/apply.js';
import type { MappedTensor } from '../map/tensor.js';

/** The tensors that a source should become, by name. */
export type Expected = ReadonlyMap<string, TensorInfo>;

interface Destination {
  readonly destination: string;
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** A source tensor, and what the map made of it. One that is split or joined has a row for each pair of names. */
interface AuditRow extends Destination {
  readonly source: string;
}

export interface Comparison {
  readonly mapped: readonly AuditRow[];
  /** In the target, with no source. */
  readonly missing: readonly Destination[];
  /** With no place in the target. */
  readonly unexpected: readonly AuditRow[];
  /** Names that several tensors get. `expected_shape` is null if the target lacks the name. */
  readonly duplicate: readonly {
    readonly destination: string;
    readonly expected_shape: readonly number[] | null;
    readonly sources: readonly string[];
  }[];
  readonly shape_mismatched: readonly (AuditRow & { readonly expected_shape: readonly number[] })[];
  /** Left out by the map, which is no fault. */
  readonly dropped: readonly { readonly reason: string; readonly source: string }[];
}

export function infoOf({ name, view, depth }: MappedTensor): TensorInfo {
  // A packed weight that has been cut or moved cannot be stored packed.
  const { loadedAs, floatType = view.dtype } = encodingOf(view.dtype);
  return { name, dtype: loadedAs && depth > 0 ? floatType : view.dtype, shape: view.shape };
}

function sortedBy<Row>(rows: readonly Row[], keyOf: (row: Row) => string): Row[] {
  return rows.toSorted((a, b) => compareBytewise(keyOf(a), keyOf(b)));
}

function rowsOf(tensors: readonly MappedTensor[]): AuditRow[] {
  const rows = tensors.flatMap((tensor) => {
    const { name: destination, dtype, shape } = infoOf(tensor);
    return tensor.sources.map(({ name: source }) => ({ destination, dtype, shape, source }));
  });
  return sortedBy(rows, ({ source, destination }) => `${source}\0${destination}`);
}

export function compare({ tensors, dropped }: Mapped, expected: Expected): Comparison {
  const byName = groupBy(tensors, ({ name }) => name);
  const groups = sortedBy([...byName.values()], ([{ name }]) => name);
  const rows = rowsOf(groups.filter((group) => group.length === 1).flat());
  const shapeOf = (name: string): readonly number[] | undefined => expected.get(name)?.shape;
  const fits = ({ destination, shape }: AuditRow): boolean => shapeOf(destination)?.join() === shape.join();
  const absent = [...expected.values()].filter(({ name }) => !byName.has(name));
  const left = dropped.flatMap(({ tensor, reason }) => tensor.sources.map(({ name }) => ({ reason, source: name })));
  return {
    mapped: rows.filter(fits),
    missing: sortedBy(absent, ({ name }) => name).map(({ name, dtype, shape }) => ({
      destination: name,
      dtype,
      shape,
    })),
    unexpected: rows.filter(({ destination }) => !expected.has(destination)),
    duplicate: groups
      .filter((group) => group.length > 1)
      .map((group) => ({
        destination: group[0].name,
        expected_shape: shapeOf(group[0].name) ?? null,
        sources: rowsOf(group).map(({ source }) => source),
      })),
    shape_mismatched: rows.flatMap((row) => {
      const { destination, dtype, shape, source } = row;
      const wanted = shapeOf(destination);
      return wanted && !fits(row) ? [{ destination, dtype, expected_shape: wanted, shape, source }] : [];
    }),
    dropped: sortedBy(left, ({ source }) => source),
  };
}

export function faultCount({ missing, unexpected, duplicate, shape_mismatched }: Comparison): number {
  return missing.length + unexpected.length + duplicate.length + shape_mismatched.length;
}

/** Loaders cast as they load, so another type is no fault. */
export function typeWarnings(tensors: readonly TensorInfo[], expected: Expected): Warning[] {
  const wantedOf = ({ name, dtype }: TensorInfo): string => expected.get(name)?.dtype || dtype;
  const others = tensors.filter((tensor) => wantedOf(tensor) !== tensor.dtype);
  return [...groupBy(others, (tensor) => `${tensor.dtype} here, and ${wantedOf(tensor)} in the target`)].map(
    ([types, members]) => ({ code: 'dtype-differs', message: `${describeTensors(members)}: ${types}.` }),
  );
}
