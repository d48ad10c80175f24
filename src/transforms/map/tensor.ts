import { encodingOf, rowLength, valueCount } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import type { Shaped } from '../../tensor/rearrange.js';
import type { Weight } from '../../tensor/weight.js';
import { formatShape, groupDigits } from '../../text/phrases.js';
import type { MapStep } from './parse.js';
import { MAX_NAME_LENGTH, MAX_PIECES } from './schema.js';

/** Workers make a tensor's values through one call for each such step. */
const MAX_DEPTH = 16;

/** A tensor between two steps of a map. Several may have one name. */
export interface MappedTensor {
  readonly name: string;
  readonly view: Shaped;
  /** The source's weights that it is made from. */
  readonly sources: readonly [Weight, ...Weight[]];
  /** The last step that gave it a name. */
  readonly namedBy?: MapStep;
  /** How many steps have changed more than its name. */
  readonly depth: number;
  /** How many stretches of the source it is put together from, counting those that it reads twice. */
  readonly pieces: number;
}

/** A tensor that one of a step's patterns has matched. */
export interface Matched {
  readonly tensor: MappedTensor;
  readonly pattern: number;
  readonly captures: readonly string[];
}

export const describe = ({ name, view }: MappedTensor): string => `${name} ${formatShape(view.shape)}`;

export function renamed(tensor: MappedTensor, name: string, step: MapStep): MappedTensor {
  if (name.length > 0 && name.length <= MAX_NAME_LENGTH && name !== '__metadata__') {
    return { ...tensor, name, namedBy: step };
  }
  const expected = `A name has 1 to ${groupDigits(MAX_NAME_LENGTH)} characters, and is not __metadata__.`;
  throw step.fault(`this names ${tensor.sources[0].name} "${name.slice(0, 60)}". ${expected}`, 'to');
}

/** Decodes what its type cannot hold in a new shape: blocks that cross rows, or parts that record the old shape. */
function storable(view: Shaped): Shaped {
  const isPrequantized =
    view.extents.length === 1 && view.extents[0]?.packed?.packing.stored?.values === valueCount(view.shape);
  if (!isPrequantized && rowLength(view.shape) % encodingOf(view.dtype).blockValues === 0) return view;
  return { ...gather(view, { shape: [valueCount(view.shape)], strides: [1], start: 0 }), shape: view.shape };
}

/** The tensor that a step makes of `members`. It has the name of the first. */
export function derived(members: readonly MappedTensor[], view: Shaped, step: MapStep): MappedTensor {
  const first = members[0] as MappedTensor;
  const depth = 1 + members.reduce((deepest, member) => Math.max(deepest, member.depth), 0);
  const pieces = members.reduce((sum, member) => sum + member.pieces, 0);
  if (depth > MAX_DEPTH || pieces > MAX_PIECES) {
    const limits = `${MAX_DEPTH} steps that change values, and ${groupDigits(MAX_PIECES)} pieces`;
    throw step.fault(`${first.name} is past the limits for one tensor: ${limits}. Use two maps, in two runs.`);
  }
  const fitted = storable(view);
  const { dtype } = first.view;
  const { blockValues, decodes } = encodingOf(dtype);
  const isPicked = fitted.extents.some(({ packed }) => packed);
  if (isPicked && blockValues > 1 && !decodes) {
    throw step.fault(`${first.name} is ${dtype}, which is not decoded, so only its whole rows can be moved.`);
  }
  const sources = members.length === 1 ? first.sources : [...new Set(members.flatMap((member) => member.sources))];
  return { ...first, view: fitted, sources: sources as [Weight, ...Weight[]], depth, pieces };
}

/** An axis as written, counted from the start of `rank` axes. */
export function axisOf(written: number, rank: number, tensor: MappedTensor, step: MapStep, key = 'axis'): number {
  const axis = written < 0 ? written + rank : written;
  if (axis >= 0 && axis < rank) return axis;
  throw step.fault(`${describe(tensor)} has no axis ${written}.`, key);
}
