// A heat map of bits or errors by layer and role, which can be walked with the keyboard.
import { counted, formatPercent } from '../../../text/phrases.js';
import type { HeatCell, HeatMap, HeatRow } from '../data.js';
import { html, section } from './elements.js';

/** The scale has steps of equal ratio. The style sheet gives each a lightness of its own. */
const STEPS = 7;
/** One nearly exact tensor should not squeeze all others into the last step. */
const WIDEST_RATIO = 1000;

interface Scale {
  readonly lowest: number;
  readonly highest: number;
}

/** Of the positive values, if there are any. */
function scaleOf(values: readonly number[]): Scale | undefined {
  const positive = values.filter((value) => value > 0);
  if (positive.length === 0) return undefined;
  const highest = Math.max(...positive);
  return { lowest: Math.max(Math.min(...positive), highest / WIDEST_RATIO), highest };
}

const isFlat = ({ lowest, highest }: Scale): boolean => highest / lowest < 1.001;

/** From 1 to STEPS, or 0 for zero. */
function stepOf(value: number, scale: Scale | undefined): number {
  if (!scale || value <= 0) return 0;
  if (isFlat(scale)) return 2;
  const share = Math.log(value / scale.lowest) / Math.log(scale.highest / scale.lowest);
  return Math.max(1, Math.min(STEPS, 1 + Math.floor(share * STEPS)));
}

/** The value at which a step ends. */
function endOfStep(step: number, { lowest, highest }: Scale): number {
  return lowest * (highest / lowest) ** (step / STEPS);
}

/** Makes a grid one stop for the Tab key. Arrow keys, Home and End move within it, and Enter or Space chooses. */
function moveByKeys(body: HTMLTableSectionElement): void {
  const rows = [...body.rows]
    .map((row) => [...row.cells].filter((cell) => cell.hasAttribute('tabindex')))
    .filter((cells) => cells.length > 0);
  const first = rows[0]?.[0];
  if (!first) return;
  let current = first;
  current.tabIndex = 0;

  function nearestIn(row: readonly HTMLTableCellElement[] = []): HTMLTableCellElement | undefined {
    return row.find(({ cellIndex }) => cellIndex >= current.cellIndex) ?? row.at(-1);
  }

  function destination(key: string): HTMLTableCellElement | undefined {
    const at = rows.findIndex((cells) => cells.includes(current));
    const row = rows[at] ?? [];
    if (key === 'ArrowLeft') return row[row.indexOf(current) - 1] ?? current;
    if (key === 'ArrowRight') return row[row.indexOf(current) + 1] ?? current;
    if (key === 'ArrowUp') return nearestIn(rows[at - 1]) ?? current;
    if (key === 'ArrowDown') return nearestIn(rows[at + 1]) ?? current;
    if (key === 'Home') return row[0];
    return key === 'End' ? row.at(-1) : undefined;
  }

  body.addEventListener('focusin', ({ target }) => {
    if (!(target instanceof HTMLTableCellElement)) return;
    current.tabIndex = -1;
    current = target;
    current.tabIndex = 0;
  });
  body.addEventListener('keydown', (event) => {
    if (event.altKey || event.metaKey) return;
    const chooses = event.key === 'Enter' || event.key === ' ';
    const next = destination(event.key);
    if (chooses || next) event.preventDefault();
    if (chooses) current.click();
    next?.focus();
  });
}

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
      html('th', { scope: 'row', title: row.role }, html('bdi', {}, row.role)),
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
