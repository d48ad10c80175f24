// Tells a tensor's layer and role from its name, in any architecture.
import { groupBy } from '../../group-by.js';
import type { PageTensor, PlacedTensor } from './data.js';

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
export function placeTensors(tensors: readonly PageTensor[]): PlacedTensor[] {
  const parsed = tensors.map(parse);
  const main = largestStack(parsed);
  return parsed.map(({ tensor, stack, layer, rest }) => {
    const isShort = layer === undefined || (stack === main && rest !== '');
    const role = isShort ? rest : [stack, '*', rest].filter(Boolean).join('.');
    return { ...tensor, role, layer };
  });
}
