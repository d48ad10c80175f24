import { roleOf } from '../../../tensor/roles.js';
import type { PlacedTensor } from '../data.js';

/** Gives the tensors that have every word of a query. `role:` and `layer:` words must match whole. */
export function searcher(tensors: readonly PlacedTensor[]): (query: string) => PlacedTensor[] {
  const indexed = tensors.map((tensor) => {
    const { name, type, note = '', role, layer = 'none', isFault } = tensor;
    const text = [name, type, note, roleOf(name), isFault ? 'fault' : ''].join('\n').toLowerCase();
    return { tensor, text, places: [`role:${role.toLowerCase()}`, `layer:${layer}`] };
  });
  return (query) => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    return indexed
      .filter(({ text, places }) => words.every((word) => places.includes(word) || text.includes(word)))
      .map(({ tensor }) => tensor);
  };
}
