import { formatBytes } from '../../../text/phrases.js';
import type { Sizes } from '../data.js';
import { html, section } from './elements.js';

export function sizesSection({ title, shares }: Sizes): HTMLElement {
  const total = shares.reduce((sum, { bytes }) => sum + bytes, 0) || 1;
  const largest = Math.max(1, ...shares.map(({ bytes }) => bytes));
  const rows = shares.map(({ name, bytes, parameters }) => {
    const share = `${((100 * bytes) / total).toFixed(1)}%`;
    const bar = html('div', { class: 'bar' });
    bar.style.width = `${(100 * bytes) / largest}%`;
    const bits = parameters === 0 ? '' : `${((8 * bytes) / parameters).toFixed(2)} bits`;
    const numbers = [formatBytes(bytes), share, bits].map((text) => html('td', { class: 'number' }, text));
    return html('tr', {}, html('th', { scope: 'row' }, name), html('td', { class: 'track' }, bar), ...numbers);
  });
  return section('sizes', title, html('table', { 'aria-label': title }, html('tbody', {}, ...rows)));
}
