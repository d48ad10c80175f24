// The page's script. scripts/link-page.js joins it with what it imports, so none of that may need Node.
import type { PageData } from '../data.js';
import { curveSection } from './curve.js';
import { html } from './elements.js';
import { heatMapSection } from './heat-map.js';
import { sizesSection } from './sizes.js';
import { tensorTable } from './table.js';

function pageHeader({ command, title, facts }: PageData): HTMLElement {
  const entries = facts.map(([label, value]) => html('div', {}, html('dt', {}, label), html('dd', {}, value)));
  return html('header', {}, html('p', {}, `weightsmith ${command}`), html('h1', {}, title), html('dl', {}, ...entries));
}

function showPage(data: PageData): void {
  const table = tensorTable(data.tensors);
  const main = html(
    'main',
    {},
    ...(data.curve ? [curveSection(data.curve)] : []),
    ...data.heatMaps.map((map) => heatMapSection(map, table.search)),
    html('div', { class: 'side-by-side' }, ...data.sizes.map(sizesSection)),
    table.element,
  );
  document.title = `${data.title} · weightsmith ${data.command}`;
  document.body.append(pageHeader(data), main);
}

showPage(JSON.parse(document.getElementById('data')?.textContent ?? ''));
