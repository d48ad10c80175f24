import { groupBy } from '../../group-by.js';
import { sortNaturally } from '../../text/order.js';
import { counted, listSome } from '../../text/phrases.js';
import type { HeatCell, HeatMap, HeatRow, PlacedTensor } from './data.js';

/** They bound the cells that a browser must draw. */
const MOST_ROLES = 48;
const MOST_LAYERS = 160;

type Members = readonly [PlacedTensor, ...PlacedTensor[]];
type Measure = (tensors: readonly PlacedTensor[]) => number | undefined;

const parametersOf = (tensors: readonly PlacedTensor[]): number =>
  tensors.reduce((sum, { parameters }) => sum + parameters, 0);
const hasFault = (tensors: readonly PlacedTensor[]): boolean => tensors.some(({ isFault }) => isFault);
const rowKey = ({ role, layer }: PlacedTensor): string => `${layer === undefined ? 'outside' : 'inside'} ${role}`;

const meanBits: Measure = (tensors) =>
  (8 * tensors.reduce((sum, { bytes = 0 }) => sum + bytes, 0)) / parametersOf(tensors);

const worstError: Measure = (tensors) => {
  const errors = tensors.flatMap(({ error }) => error ?? []);
  return errors.length === 0 ? undefined : errors.reduce((worst, error) => Math.max(worst, error));
};

function cellOf(tensors: readonly PlacedTensor[], measure: Measure): HeatCell {
  const types = listSome([...new Set(tensors.map(({ type }) => type))]);
  return { value: measure(tensors), isFault: hasFault(tensors), tensors: tensors.length, types };
}

function rowOf(members: Members, layers: readonly number[], measure: Measure): HeatRow {
  const [{ role, layer }] = members;
  if (layer === undefined) return { role, isLayered: false, cells: [cellOf(members, measure)] };
  const byLayer = groupBy(members, (tensor) => String(tensor.layer));
  const cells = layers.map((each) => {
    const tensors = byLayer.get(String(each));
    return tensors ? cellOf(tensors, measure) : null;
  });
  return { role, isLayered: true, cells };
}

function heatMap(heading: Omit<HeatMap, 'layers' | 'rows'>, groups: readonly Members[], measure: Measure): HeatMap {
  const kept = groups
    .map((members) => ({ members, isFault: Number(hasFault(members)), parameters: parametersOf(members) }))
    .sort((a, b) => b.isFault - a.isFault || b.parameters - a.parameters)
    .slice(0, MOST_ROLES)
    .map(({ members }) => members);
  const everyLayer = [...new Set(kept.flat().flatMap(({ layer }) => layer ?? []))].sort((a, b) => a - b);
  const layers = everyLayer.slice(0, MOST_LAYERS);
  const rows = sortNaturally(kept, ([first]) => rowKey(first)).map((members) => rowOf(members, layers, measure));
  const leftOut = [
    ...(groups.length > kept.length ? [counted(groups.length - kept.length, 'smaller role')] : []),
    ...(everyLayer.length > layers.length ? [counted(everyLayer.length - layers.length, 'later layer')] : []),
  ];
  const remark = leftOut.length > 0 ? ` Only in the table: ${listSome(leftOut)}.` : '';
  return { ...heading, caption: heading.caption + remark, layers, rows };
}

/** Vectors are tiny and stay floats, so they would only stretch the scale. */
export function bitsMap(tensors: readonly PlacedTensor[], title: string): HeatMap {
  const sized = tensors.filter(({ bytes, parameters }) => bytes !== undefined && parameters > 0);
  const matrices = sized.filter(({ shape }) => shape.length > 1);
  const shown = (matrices.length > 0 ? matrices : sized).map((tensor) => ({ ...tensor, isFault: false }));
  const caption = `By layer and role, counting scales too.${matrices.length > 0 ? ' Vectors are left out.' : ''}`;
  return heatMap({ unit: 'bits', title, caption }, [...groupBy(shown, rowKey).values()], meanBits);
}

/** Vectors have a row only where they have an error. */
export function errorMap(tensors: readonly PlacedTensor[], caption: string): HeatMap {
  const matters = ({ shape, error, isFault }: PlacedTensor): boolean =>
    isFault === true || (error !== undefined && (error > 0 || shape.length > 1));
  const groups = [...groupBy(tensors, rowKey).values()].filter((members) => members.some(matters));
  return heatMap({ unit: 'error', title: 'Error, in percent', caption }, groups, worstError);
}
