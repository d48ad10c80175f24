// Repacking: a quantized weight goes into another encoding with its codes as they are, where the two have the same levels.

import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf, GRID, rowLength, type ScaledGrid } from './encoding.js';
import type { View } from './view.js';

/** The grid that all of a view's values share. */
export function gridOfView({ dtype, extents }: View): ScaledGrid | undefined {
  const { grid, loadedAs, floatType = 'F32' } = encodingOf(dtype);
  if (loadedAs !== 'GRID') return grid;
  const [first, ...others] = extents.map(({ packed }) => packed?.packing.grid);
  const isShared = others.every((other) => JSON.stringify(other) === JSON.stringify(first));
  return first && isShared ? { ...first, floatType } : undefined;
}

function keepsBlocks({ transposed, map, shuffle, shape }: View, block: number): boolean {
  return !transposed && !map && (shuffle?.width ?? block) % block === 0 && rowLength(shape) % block === 0;
}

export function repacks(view: View, dtype: string): boolean {
  const [source, target] = [encodingOf(view.dtype), encodingOf(dtype)];
  if (source === target || !keepsBlocks(view, target.blockValues)) return false;
  if (target.sameBlocks) return target.sameBlocks.encoding === (source.loadedAs ?? source.name);
  if (source.grid?.isRequantizedByReference && target.grid?.isRequantizedByReference) return false;
  const [from, to] = [gridOfView(view), target.grid];
  if (!from || !to || !keepsBlocks(view, Math.min(from.group, source.blockValues))) return false;
  return from.bits === to.bits && from.group % to.group === 0 && (from.isSymmetric || !to.isSymmetric);
}

/** For a view that is repacked: whether the new type may not hold each scale and bias exactly. */
export function roundsScales(view: View, dtype: string): boolean {
  const [from, to] = [gridOfView(view), encodingOf(dtype).grid];
  if (!from || !to || to.floatType === 'F32') return false;
  // A zero point becomes a bias of −zero × scale, which has more digits than the scale.
  const hasZeroPoints = !from.isSymmetric && encodingOf(view.dtype).loadedAs === 'GRID';
  return hasZeroPoints || from.floatType !== to.floatType;
}

/** Addresses of the same values: in their encoding, in the new one, and each of those as f32. */
type RepackAddresses = Readonly<Record<'stored' | 'output' | 'floats' | 'decoded', number>>;

/** Fills `output` and `floats`. Gives true if the values cannot have changed, and otherwise fills `decoded` too. */
export function repackValues(kernels: Kernels, from: string, to: string, at: RepackAddresses, count: number): boolean {
  const { grid, sameBlocks } = encodingOf(to);
  if (sameBlocks) {
    sameBlocks.from(kernels, at.stored, at.output, count);
    kernels.decode(encodingOf(sameBlocks.encoding), at.stored, at.floats, count);
    return true;
  }
  if (!grid) throw new RangeError(`Nothing is repacked as ${to}.`);
  kernels.scoped(() => {
    const room = kernels.borrow(byteLength('GRID', count));
    // A packed weight has no grid in its encoding, since it is loaded as `GRID` already.
    const sourceGrid = encodingOf(from).grid;
    sourceGrid?.toGrid(kernels, at.stored, room, count);
    const common = sourceGrid ? room : at.stored;
    kernels.decode(GRID, common, at.floats, count);
    grid.fromGrid(kernels, common, at.output, count);
    grid.toGrid(kernels, at.output, room, count);
    kernels.decode(GRID, room, at.decoded, count);
  });
  return false;
}
