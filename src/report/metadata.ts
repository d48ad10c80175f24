import type { MetadataEntry } from '../commands/meta/read.js';
import { shortestFloat32 } from '../text/float32.js';
import { groupDigits } from '../text/phrases.js';
import { type Paint, plainLines, table } from './terminal.js';

const WIDEST_VALUE = 70;

function valueText({ type, value }: MetadataEntry): string {
  if (typeof value === 'number') return String(type === 'float32' ? shortestFloat32(value) : value);
  if (typeof value !== 'object' || value === null) return String(value);
  return Array.isArray(value) || !('length' in value)
    ? JSON.stringify(value)
    : `${groupDigits(Number(value.length))} items`;
}

/** A table of keys, or one whole value with nothing around it, for scripts. */
export function metadataReport(entries: readonly MetadataEntry[], isOneValue: boolean, paint: Paint): string {
  const [first] = entries;
  if (first && isOneValue) return plainLines(valueText(first)).replace(/\n$/, '');
  const rows = entries.map((entry) => {
    const text = valueText(entry).replace(/\s+/g, ' ');
    return [entry.key, entry.type, text.length > WIDEST_VALUE ? `${text.slice(0, WIDEST_VALUE)}…` : text];
  });
  return table([{ title: 'Key' }, { title: 'Type' }, { title: 'Value' }], rows, paint).join('\n');
}
