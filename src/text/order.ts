// Orders that are the same in every locale, since they decide the bytes of a file.

/** By UTF-8 bytes, as C++ and Rust compare strings. */
export function compareBytewise(a: string, b: string): number {
  const shared = Math.min(a.length, b.length);
  for (let index = 0; index < shared; index++) {
    if (a[index] !== b[index]) return (a.codePointAt(index) ?? 0) - (b.codePointAt(index) ?? 0);
  }
  return a.length - b.length;
}

const naturalKey = (name: string): string => name.replace(/\d+/g, (digits) => digits.padStart(12, '0'));

export function compareNaturally(a: string, b: string): number {
  return compareBytewise(naturalKey(a), naturalKey(b));
}

/** Sorts so that `layers.2` comes before `layers.10`. */
export function sortNaturally<Item>(items: readonly Item[], nameOf: (item: Item) => string): Item[] {
  const keys = items.map((item) => naturalKey(nameOf(item)));
  const order = keys.map((_, index) => index).sort((a, b) => compareBytewise(keys[a] as string, keys[b] as string));
  return order.map((index) => items[index] as Item);
}
