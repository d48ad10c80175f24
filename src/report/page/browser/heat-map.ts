import { counted, formatPercent } from '../../../text/phrases.js';
import type { HeatCell, HeatMap, HeatRow } from '../data.js';
import { html, section } from './elements.js';
import { moveByKeys } from './grid-keys.js';
import { endOfStep, isFlat, type Scale, STEPS, scaleOf, stepOf } from './scale.js';

const HINT = 'Choose a cell to list its tensors. Arrow keys move between cells.';

const inUnit = (value: number, unit: HeatMap['unit']): number => (unit === 'error' ? 100 * value : value);

/** At most four characters. */
function cellNumber(value: number): string {
  if (value >= 999.5) return '>999';
  if (value >= 9.95 || value === 0) return value.toFixed(0);
  if (value >= 0.995) return value.toFixed(1);
  return value < 0.005 ? '~0' : value.toFixed(2).slice(1);
}

function cellSentence({ value, isFault, tensors, types }: HeatCell, place: string, unit: HeatMap['unit']): string {
  const measure = (known: number): string =>
    unit === 'error' ? `error ${formatPercent(known)}` : `${known.toFixed(2)} bits`;
  const parts = [value === undefined ? 'not measured' : measure(value), types, counted(tensors, 'tensor')];
  return `${place}: ${parts.join(', ')}${isFault ? ', with a fault' : ''}`;
}

function legend(cells: readonly HeatCell[], scale: Scale | undefined, unit: HeatMap['unit']): HTMLElement {
  const number = (value: number): string => String(Number(inUnit(value, unit).toPrecision(2)));
  const entry = (kind: string, label: string, sign = ''): HTMLElement =>
    html('li', {}, html('span', { class: `swatch ${kind}` }, sign), label);
  const entries = cells.some(({ value }) => value === 0) ? [entry('step-0', '0')] : [];
  if (scale && isFlat(scale)) entries.push(entry(`step-${stepOf(scale.highest, scale)}`, number(scale.highest)));
  for (let step = 1; scale && !isFlat(scale) && step <= STEPS; step++) {
    entries.push(entry(`step-${step}`, `≤ ${Number(inUnit(endOfStep(step, scale), unit).toPrecision(3))}`));
  }
  if (cells.some(({ isFault }) => isFault)) entries.push(entry('fault', 'a fault', '!'));
  return html('ul', { class: 'legend', 'aria-label': 'Legend' }, ...entries);
}

/** `search` is given the words that find a cell's tensors. */
export function heatMapSection(map: HeatMap, search: (words: string) => void): HTMLElement {
  const { unit, title, caption, layers, rows } = map;
  const captionLine = html('p', { class: 'caption' }, caption);
  if (rows.length === 0) return section(`heat ${unit}`, title, captionLine, html('p', {}, 'Nothing to show.'));

  const cells = rows.flatMap((row) => row.cells).filter((cell) => cell !== null);
  const scale = scaleOf(cells.map(({ value = 0 }) => value));
  const readout = html('p', { class: 'readout', 'aria-hidden': 'true' }, HINT);

  function cellElement(cell: HeatCell | null, { role, isLayered }: HeatRow, index: number): HTMLElement {
    if (!cell) return html('td');
    const layer = isLayered ? layers[index] : undefined;
    const sentence = cellSentence(cell, layer === undefined ? role : `${role}, layer ${layer}`, unit);
    const number = cell.value === undefined ? '' : cellNumber(inUnit(cell.value, unit));
    const kind = `step-${stepOf(cell.value ?? 0, scale)}${cell.isFault ? ' fault' : ''}`;
    const element = html(
      'td',
      { class: kind, tabindex: -1, 'aria-label': sentence },
      cell.isFault ? `!${number}` : number,
    );
    if (!isLayered) element.colSpan = Math.max(1, layers.length);
    for (const event of ['focus', 'pointerenter'])
      element.addEventListener(event, () => readout.replaceChildren(sentence));
    element.addEventListener('click', () => search(`role:${role} layer:${layer ?? 'none'}`));
    return element;
  }

  const rowElement = (row: HeatRow): HTMLElement =>
    html(
      'tr',
      {},
      html('th', { scope: 'row', title: row.role }, row.role),
      ...row.cells.map((cell, index) => cellElement(cell, row, index)),
    );
  const numbers = layers.map((layer) => html('th', { scope: 'col' }, String(layer)));
  const head = layers.length === 0 ? [] : [html('tr', {}, html('th', { scope: 'row' }, 'layer'), ...numbers)];
  const body = html('tbody', {}, ...rows.map(rowElement));
  moveByKeys(body);
  const grid = html('table', { role: 'grid', 'aria-label': title }, html('thead', {}, ...head), body);
  const foot = html('div', { class: 'foot' }, legend(cells, scale, unit), readout);
  return section(`heat ${unit}`, title, captionLine, html('div', { class: 'scroller' }, grid), foot);
}
