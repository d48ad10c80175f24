// The page's script. scripts/link-page.js joins it with what it imports, so none of that may need Node.
import { formatBytes } from '../../../text/phrases.js';
import type { PageData, PageTable, Sizes } from '../data.js';
import { curveSection } from './curve.js';
import { html, section } from './elements.js';
import { heatMapSection } from './heat-map.js';
import { tensorTable } from './table.js';

function sizesSection({ title, shares }: Sizes): HTMLElement {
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

function tableSection({ title, caption, columns, rows }: PageTable): HTMLElement {
  const head = html('tr', {}, ...columns.map(({ title, kind }) => html('th', { scope: 'col', class: kind }, title)));
  const cell = (text: string, index: number): HTMLElement =>
    index === 0 ? html('th', { scope: 'row' }, text) : html('td', { class: columns[index]?.kind ?? 'text' }, text);
  const body = html('tbody', {}, ...rows.map((row) => html('tr', {}, ...row.map(cell))));
  const table = html('table', { 'aria-label': title }, html('thead', {}, head), body);
  const scroller = html('div', { class: 'scroller', tabindex: 0, role: 'region', 'aria-label': title }, table);
  return section('listed', title, ...(caption ? [html('p', { class: 'caption' }, caption)] : []), scroller);
}

function pageHeader({ command, title, facts }: PageData): HTMLElement {
  const entries = facts.map(([label, value]) => html('div', {}, html('dt', {}, label), html('dd', {}, value)));
  return html('header', {}, html('p', {}, `weightsmith ${command}`), html('h1', {}, title), html('dl', {}, ...entries));
}

function showPage(data: PageData): void {
  const table = tensorTable(data.tensors);
  const main = html(
    'main',
    {},
    ...(data.tables ?? []).map(tableSection),
    ...(data.curve ? [curveSection(data.curve)] : []),
    ...data.heatMaps.map((map) => heatMapSection(map, table.search)),
    html('div', { class: 'side-by-side' }, ...data.sizes.map(sizesSection)),
    ...(data.tensors.length > 0 ? [table.element] : []),
  );
  document.title = `${data.title} · weightsmith ${data.command}`;
  document.body.append(pageHeader(data), main);
}

showPage(JSON.parse(document.getElementById('data')?.textContent ?? ''));
