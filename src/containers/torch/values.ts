// What a pickle is read into. These are inert records: nothing that a pickle names is looked up, built or called.

/** A class or function, such as `torch.FloatStorage`. */
interface Name {
  readonly kind: 'name';
  readonly name: string;
}

/** What Python would get by calling `name`. */
export interface Call {
  readonly kind: 'call';
  readonly name: string;
  readonly args: readonly Value[];
}

interface Dictionary {
  readonly kind: 'dictionary';
  /** Keys and values in turn. */
  readonly items: Value[];
}

/** Data outside the pickle. torch.save refers to each storage so. */
export interface Reference {
  readonly kind: 'reference';
  readonly id: Value;
}

/** Stands for what can never lead to a tensor: bytes, a set, or an integer too large to be a size. */
export const PLAIN_DATA = { kind: 'plain' } as const;

/** Lists and tuples are both arrays. */
export type Value =
  null | boolean | number | string | Value[] | Name | Call | Dictionary | Reference | typeof PLAIN_DATA;

type Tagged = Extract<Value, { kind: string }>;

export function isKind<Kind extends Tagged['kind']>(
  value: Value | undefined,
  kind: Kind,
): value is Extract<Tagged, { kind: Kind }> {
  return typeof value === 'object' && value !== null && 'kind' in value && value.kind === kind;
}

/** As in Python, a key that is set twice keeps its first place and its last value. */
export function entriesOf({ items }: Dictionary): Map<Value, Value> {
  const entries = new Map<Value, Value>();
  for (let at = 0; at < items.length; at += 2) entries.set(items[at] as Value, items[at + 1] as Value);
  return entries;
}
