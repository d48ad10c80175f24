// The steps of a map that change values. This file checks what the user wrote, and tensor/rearrange.ts does the rest.

import { groupBy } from '../../group-by.js';
import { encodingOf, rowLength, valueCount } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import { applyStep, rounded, type Shaped } from '../../tensor/rearrange.js';
import type { Weight } from '../../tensor/weight.js';
import { sortNaturally } from '../../text/order.js';
import { formatShape, groupDigits } from '../../text/phrases.js';
import type { MapStep, Template } from './parse.js';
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

const describe = ({ name, view }: MappedTensor): string => `${name} ${formatShape(view.shape)}`;

export function renamed(tensor: MappedTensor, name: string, step: MapStep): MappedTensor {
  if (name.length > 0 && name.length <= MAX_NAME_LENGTH && name !== '__metadata__') {
    return { ...tensor, name, namedBy: step };
  }
  const expected = `A name has 1 to ${groupDigits(MAX_NAME_LENGTH)} characters, and is not __metadata__.`;
  throw step.fault(`this names ${tensor.sources[0].name} "${name.slice(0, 60)}". ${expected}`, 'to');
}

/** Decodes what its type cannot hold in a new shape: blocks that cross rows, or subtensors that record the old shape. */
function storable(view: Shaped): Shaped {
  const isPrequantized =
    view.extents.length === 1 && view.extents[0]?.packed?.packing.stored?.values === valueCount(view.shape);
  if (!isPrequantized && rowLength(view.shape) % encodingOf(view.dtype).blockValues === 0) return view;
  return { ...gather(view, { shape: [valueCount(view.shape)], strides: [1], start: 0 }), shape: view.shape };
}

/** The tensor that a step makes of `members`. It has the name of the first. */
function derived(members: readonly MappedTensor[], view: Shaped, step: MapStep): MappedTensor {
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
function axisOf(written: number, rank: number, tensor: MappedTensor, step: MapStep, key = 'axis'): number {
  const axis = written < 0 ? written + rank : written;
  if (axis >= 0 && axis < rank) return axis;
  throw step.fault(`${describe(tensor)} has no axis ${written}.`, key);
}

export function transposed(tensor: MappedTensor, step: MapStep<'transpose'>): MappedTensor {
  const rank = tensor.view.shape.length;
  const written = step.written.axes;
  if (!written && rank !== 2) {
    throw step.fault(`${describe(tensor)} is not a matrix. Narrow the pattern, or list its axes under axes.`);
  }
  const axes = (written ?? [1, 0]).map((axis) => axisOf(axis, rank, tensor, step, 'axes'));
  if (axes.length !== rank || new Set(axes).size !== rank) {
    throw step.fault(`${formatShape(axes)} does not name each axis of ${describe(tensor)} once.`, 'axes');
  }
  return derived([tensor], applyStep([tensor.view], { kind: 'permute', axes })[0] as Shaped, step);
}

function pieceSizes(tensor: MappedTensor, axis: number, count: number, step: MapStep<'split'>): readonly number[] {
  const { sizes } = step.written;
  const length = tensor.view.shape[axis] as number;
  const found = `axis ${axis} of ${describe(tensor)} has length ${length}`;
  if (sizes) {
    const total = sizes.reduce((sum, size) => sum + size, 0);
    if (total === length) return sizes;
    throw step.fault(`${found}, but the sizes add up to ${total}.`, 'sizes');
  }
  if (count > MAX_PIECES) throw step.fault(`${found}, and the limit is ${groupDigits(MAX_PIECES)} pieces.`);
  if (length % count !== 0) throw step.fault(`${found}, which does not divide into ${count} equal pieces. Give sizes.`);
  return Array.from({ length: count }, () => length / count);
}

export function split({ tensor, captures }: Matched, step: MapStep<'split'>): MappedTensor[] {
  const { names, written } = step;
  const axis = axisOf(written.axis ?? 0, tensor.view.shape.length, tensor, step);
  // With nothing to say how many pieces there are, this undoes a stack.
  const unstacks = names.length === 1 && !written.sizes && !written.parts;
  const count = unstacks ? (tensor.view.shape[axis] as number) : (written.parts ?? names.length);
  const sizes = pieceSizes(tensor, axis, count, step);
  const pieces = applyStep([tensor.view], unstacks ? { kind: 'unstack', axis } : { kind: 'split', axis, sizes });
  return pieces.map((view, number) => {
    const name = ((names[number] ?? names[0]) as Template).fill(captures, number);
    return renamed(derived([tensor], view, step), name, step);
  });
}

/** Integers stay as they are. */
export function cast(tensor: MappedTensor, step: MapStep<'cast'>): MappedTensor {
  const { name, view } = tensor;
  const dtype = step.written.to.toUpperCase();
  if (dtype === view.dtype || encodingOf(view.dtype).kind === 'opaque') return tensor;
  const overflow = `${step.place('to')}: tensor ${name} has a value beyond ${dtype}. Cast it to a wider type.`;
  return derived([tensor], rounded(view, dtype, overflow), step);
}

// The steps that make one tensor of several: concatenate and stack.

type JoinStep = MapStep<'concatenate' | 'stack'>;

const NUMBER = /(\d+)/;

/** Says how far one number grows from a name to the next, if they differ in nothing else. */
function numberStep(before: string, after: string): number | undefined {
  const [old, next] = [before.split(NUMBER), after.split(NUMBER)];
  const [place, another] = [...old.keys()].filter((index) => old[index] !== next[index]);
  if (old.length !== next.length || place === undefined || place % 2 === 0 || another !== undefined) return undefined;
  return Number(next[place]) - Number(old[place]);
}

/** The alphabet would put k before q, so only a count can order what one pattern matches. */
function inCountingOrder(matches: readonly Matched[], name: string, step: JoinStep): MappedTensor[] {
  const tensors = sortNaturally(matches, ({ tensor }) => tensor.name).map(({ tensor }) => tensor);
  for (const [index, { name: after }] of tensors.slice(1).entries()) {
    const before = (tensors[index] as MappedTensor).name;
    const growth = numberStep(before, after);
    if (growth === undefined) {
      const remedy = 'List a pattern for each in order, or keep what tells them apart in the new name.';
      throw step.fault(`${before} and ${after} both go into ${name}, and no number says which is first. ${remedy}`);
    }
    if (growth !== 1) throw step.fault(`${name} would have a gap: ${after} comes next after ${before}.`);
  }
  return tensors;
}

function membersOf(matches: readonly [Matched, ...Matched[]], name: string, step: JoinStep): MappedTensor[] {
  const byPattern = groupBy(matches, ({ pattern }) => String(pattern));
  return step.patterns.flatMap(({ text }, index) => {
    const own = byPattern.get(String(index));
    if (own) return inCountingOrder(own, name, step);
    throw step.fault(`${name} gets ${matches[0].tensor.name}, but nothing from the pattern ${text}.`, step.kind, index);
  });
}

function checkFit(first: MappedTensor, other: MappedTensor, axis: number, step: JoinStep): void {
  const isStack = step.kind === 'stack';
  const fixed = ({ view }: MappedTensor): string =>
    view.shape.map((size, at) => (at === axis && !isStack ? '*' : size)).join();
  if (fixed(first) !== fixed(other)) {
    const rule = isStack ? 'Stacked tensors have one shape.' : `Their shapes may differ only along axis ${axis}.`;
    throw step.fault(`${describe(first)} and ${describe(other)} do not fit together. ${rule}`);
  }
  if (first.view.dtype !== other.view.dtype) {
    const found = `${first.name} is ${first.view.dtype}, but ${other.name} is ${other.view.dtype}.`;
    throw step.fault(`${found} Give them one type with a cast step before this one.`);
  }
}

function joinedTensor(members: readonly MappedTensor[], name: string, step: JoinStep): MappedTensor {
  const first = members[0] as MappedTensor;
  const isStack = step.kind === 'stack';
  if (!isStack && members.length === 1) {
    throw step.fault(`only ${first.name} goes into ${name}. Tensors are joined where they get the same name.`, 'to');
  }
  const axis = axisOf(step.written.axis ?? 0, first.view.shape.length + (isStack ? 1 : 0), first, step);
  for (const member of members) checkFit(first, member, axis, step);
  const views = members.map(({ view }) => view);
  const sizes = views.map(({ shape }) => shape[axis] as number);
  const [whole] = applyStep(views, isStack ? { kind: 'stack', axis } : { kind: 'concatenate', axis, sizes });
  return renamed(derived(members, whole as Shaped, step), name, step);
}

/** What takes each matched tensor's place: for the first of a group the whole, and for the others nothing. */
export function joined(matches: readonly Matched[], step: JoinStep): Map<MappedTensor, MappedTensor[]> {
  const results = new Map<MappedTensor, MappedTensor[]>(matches.map(({ tensor }) => [tensor, []]));
  for (const [name, group] of groupBy(matches, ({ captures }) => (step.names[0] as Template).fill(captures))) {
    results.set(group[0].tensor, [joinedTensor(membersOf(group, name, step), name, step)]);
  }
  return results;
}
