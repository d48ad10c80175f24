// Turns what a command has to show into a page's data. Each tensor's layer and role are told from its name, in any
// architecture, and the heat maps are laid out by those.
import { groupBy } from '../../group-by.js';
import type { SizedTensor, Summary } from '../../run/summary.js';
import { valueCount } from '../../tensor/encoding.js';
import { sortNaturally } from '../../text/order.js';
import { counted, listSome } from '../../text/phrases.js';
import type { HeatCell, HeatMap, HeatRow, PageData, PageTensor, PlacedTensor, Sizes } from './data.js';

/** What a command has to show. */
export interface PageContents extends Omit<PageData, 'heatMaps' | 'tensors'> {
  readonly tensors: readonly PageTensor[];
  readonly bitsTitle?: string;
  /** Says what the errors measure. Without it there is no map of them. */
  readonly errorCaption?: string;
}

export function pageTensor({ name, dtype, shape, bytes }: SizedTensor): PageTensor {
  return { name, type: dtype, shape, parameters: valueCount(shape), bytes };
}

export function sizesOf({ roles, types }: Pick<Summary, 'roles' | 'types'>): Sizes[] {
  return [
    { title: 'Size by role', shares: roles },
    { title: 'Size by type', shares: types },
  ];
}

/** A longer number is no layer's, and might not be exact. */
const NUMBER = /^\d{1,9}$/;

interface Parsed {
  readonly tensor: PageTensor;
  /** What comes before the layer's number, such as `model.layers`. */
  readonly stack: string;
  readonly layer?: number;
  readonly rest: string;
}

function parse(tensor: PageTensor): Parsed {
  const segments = tensor.name
    .replace(/\.weight$/, '')
    .replace(/\s/g, '_')
    .split('.');
  const at = segments.findIndex((segment) => NUMBER.test(segment));
  const rest = segments
    .slice(at + 1)
    .map((segment) => (NUMBER.test(segment) ? '*' : segment))
    .join('.');
  if (at < 0) return { tensor, stack: '', rest };
  return { tensor, stack: segments.slice(0, at).join('.'), layer: Number(segments[at]), rest };
}

function largestStack(parsed: readonly Parsed[]): string | undefined {
  const layered = parsed.filter(({ layer }) => layer !== undefined);
  const sizes = [...groupBy(layered, ({ stack }) => stack)].map(([stack, members]) => ({
    stack,
    parameters: members.reduce((sum, { tensor }) => sum + tensor.parameters, 0),
  }));
  return sizes.sort((a, b) => b.parameters - a.parameters)[0]?.stack;
}

/** Roles in a further stack, such as a vision tower, keep its name. */
function placeTensors(tensors: readonly PageTensor[]): PlacedTensor[] {
  const parsed = tensors.map(parse);
  const main = largestStack(parsed);
  return parsed.map(({ tensor, stack, layer, rest }) => {
    const isShort = layer === undefined || (stack === main && rest !== '');
    const role = isShort ? rest : [stack, '*', rest].filter(Boolean).join('.');
    return { ...tensor, role, layer };
  });
}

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
function bitsMap(tensors: readonly PlacedTensor[], title: string): HeatMap {
  const sized = tensors.filter(({ bytes, parameters }) => bytes !== undefined && parameters > 0);
  const matrices = sized.filter(({ shape }) => shape.length > 1);
  const shown = (matrices.length > 0 ? matrices : sized).map((tensor) => ({ ...tensor, isFault: false }));
  const caption = `By layer and role, counting scales too.${matrices.length > 0 ? ' Vectors are left out.' : ''}`;
  return heatMap({ unit: 'bits', title, caption }, [...groupBy(shown, rowKey).values()], meanBits);
}

/** Vectors have a row only where they have an error. */
function errorMap(tensors: readonly PlacedTensor[], caption: string): HeatMap {
  const matters = ({ shape, error, isFault }: PlacedTensor): boolean =>
    isFault === true || (error !== undefined && (error > 0 || shape.length > 1));
  const groups = [...groupBy(tensors, rowKey).values()].filter((members) => members.some(matters));
  return heatMap({ unit: 'error', title: 'Error, in percent', caption }, groups, worstError);
}

export function pageData({ bitsTitle = 'Bits per weight', errorCaption, ...contents }: PageContents): PageData {
  const tensors = placeTensors(sortNaturally(contents.tensors, ({ name }) => name));
  const errors = errorCaption === undefined ? [] : [errorMap(tensors, errorCaption)];
  const bits = tensors.length === 0 ? [] : [bitsMap(tensors, bitsTitle)];
  return { ...contents, tensors, heatMaps: [...bits, ...errors] };
}
