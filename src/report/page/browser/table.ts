// The table of tensors. Only the rows in view exist, between two spacers as tall as the others would be.

import { roleOf } from '../../../tensor/roles.js';
import { sortNaturally } from '../../../text/order.js';
import { counted, formatBytes, formatPercent, formatShape, groupDigits } from '../../../text/phrases.js';
import type { PlacedTensor } from '../data.js';
import { html, section } from './elements.js';

interface TensorColumn {
  readonly title: string;
  /** Its class in the style sheet. */
  readonly kind: string;
  /** Empty where the tensor has no such value. */
  readonly text: (tensor: PlacedTensor) => string;
  /** What it is sorted by, if not by its text. */
  readonly number?: (tensor: PlacedTensor) => number | undefined;
}

const bitsOf = ({ bytes, parameters }: PlacedTensor): number | undefined =>
  bytes === undefined || parameters === 0 ? undefined : (8 * bytes) / parameters;

const FAULT_RANK = 1e6;

const TENSOR_COLUMNS: readonly TensorColumn[] = [
  { title: 'Tensor', kind: 'name', text: ({ name }) => name },
  { title: 'Type', kind: 'type', text: ({ type }) => type },
  { title: 'Shape', kind: 'shape', text: ({ shape }) => formatShape(shape), number: ({ parameters }) => parameters },
  { title: 'Bits', kind: 'number', text: (tensor) => bitsOf(tensor)?.toFixed(2) ?? '', number: bitsOf },
  {
    title: 'Size',
    kind: 'number',
    text: ({ bytes }) => (bytes === undefined ? '' : formatBytes(bytes)),
    number: ({ bytes }) => bytes,
  },
  {
    title: 'Error',
    kind: 'number',
    text: ({ error }) => (error === undefined ? '' : formatPercent(error)),
    // A fault ranks above every error, whether or not it has one.
    number: ({ error = -1, isFault }) => (isFault ? FAULT_RANK + Math.min(error, FAULT_RANK) : error),
  },
  { title: 'Note', kind: 'note', text: ({ note = '', isFault }) => (isFault ? `! ${note}` : note) },
];

const SEARCH_HELP =
  'Every word must be in a name, a type or a kind, such as ffn_down, q4_k, attention or fault. layer:3, layer:none and role:attn_q match whole, and note:word looks in the notes.';
const NOTE_PREFIX = 'note:';

function searcher(tensors: readonly PlacedTensor[]): (query: string) => PlacedTensor[] {
  const indexed = tensors.map((tensor) => {
    const { name, type, note = '', role, layer = 'none', isFault } = tensor;
    const text = [name, type, roleOf(name), isFault ? 'fault' : ''].join('\n').toLowerCase();
    const places = [`role:${role.toLowerCase()}`, `layer:${layer}`];
    const has = (word: string): boolean =>
      word.startsWith(NOTE_PREFIX)
        ? note.toLowerCase().includes(word.slice(NOTE_PREFIX.length))
        : places.includes(word) || text.includes(word);
    return { tensor, has };
  });
  return (query) => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    return indexed.filter(({ has }) => words.every(has)).map(({ tensor }) => tensor);
  };
}

/** In pixels. */
const ROW_HEIGHT = 28;
const ROWS_IN_VIEW = 20;
const SPARE_ROWS = 10;
/** In characters. A longer text is cut, and whole in its tooltip. */
const WIDEST_COLUMN = 160;

interface Order {
  readonly column: TensorColumn;
  readonly isDescending: boolean;
}

interface TensorTable {
  readonly element: HTMLElement;
  readonly search: (words: string) => void;
}

function inOrder(tensors: readonly PlacedTensor[], { column: { text, number }, isDescending }: Order): PlacedTensor[] {
  const sign = isDescending ? -1 : 1;
  if (number) return [...tensors].sort((a, b) => sign * ((number(a) ?? -1) - (number(b) ?? -1)));
  const sorted = sortNaturally(tensors, text);
  return isDescending ? sorted.reverse() : sorted;
}

function spacer(rows: number): HTMLElement {
  const row = html('tr', { class: 'spacer', 'aria-hidden': 'true' });
  row.style.height = `${rows * ROW_HEIGHT}px`;
  return row;
}

function tensorRow(tensor: PlacedTensor, index: number, columns: readonly TensorColumn[]): HTMLElement {
  const cells = columns.map(({ kind, text }) =>
    html('td', { class: kind, title: text(tensor) }, html('bdi', {}, text(tensor))),
  );
  return html('tr', { class: tensor.isFault ? 'faulty' : '', 'aria-rowindex': index + 2 }, ...cells);
}

/** From all rows, so that widths do not change with the rows in view. */
function columnWidths(columns: readonly TensorColumn[], tensors: readonly PlacedTensor[]): HTMLElement {
  const widths = columns.map(({ title, kind, text }) => {
    const longest = tensors.reduce((most, tensor) => Math.max(most, text(tensor).length), title.length + 2);
    const column = html('col');
    const width = `${Math.min(longest, WIDEST_COLUMN)}ch + 24px`;
    // The name stays in view, so on a narrow screen it must leave room for the rest.
    column.style.width = kind === 'name' ? `min(${width}, 45vw)` : `calc(${width})`;
    return column;
  });
  return html('colgroup', {}, ...widths);
}

/** A header sorts by its column, and in the other direction when it is chosen again. */
function headerRow(columns: readonly TensorColumn[], sort: (order: Order) => void): HTMLElement {
  const headers = columns.map((column) => {
    const button = html('button', { type: 'button' }, column.title);
    const header = html('th', { scope: 'col', class: column.kind }, button);
    button.addEventListener('click', () => {
      const before = header.getAttribute('aria-sort');
      const isDescending = before ? before === 'ascending' : column.number !== undefined;
      for (const each of headers) each.removeAttribute('aria-sort');
      header.setAttribute('aria-sort', isDescending ? 'descending' : 'ascending');
      sort({ column, isDescending });
    });
    return header;
  });
  return html('tr', { 'aria-rowindex': 1 }, ...headers);
}

export function tensorTable(tensors: readonly PlacedTensor[]): TensorTable {
  const columns = TENSOR_COLUMNS.filter(({ text }) => tensors.some((tensor) => text(tensor) !== ''));
  let find = searcher(tensors);
  let found = tensors;

  const input = html('input', { type: 'search', 'aria-label': 'Search tensors', spellcheck: 'false' });
  input.placeholder = 'Search names and types';
  const count = html('span', { role: 'status' });
  const body = html('tbody');
  const head = headerRow(columns, (order) => {
    find = searcher(inOrder(tensors, order));
    update();
  });
  const table = html('table', {}, columnWidths(columns, tensors), html('thead', {}, head), body);
  const scroller = html('div', { class: 'scroller', tabindex: 0, role: 'region', 'aria-label': 'Tensors' }, table);
  scroller.style.setProperty('--row', `${ROW_HEIGHT}px`);
  scroller.style.maxHeight = `${(ROWS_IN_VIEW + 1) * ROW_HEIGHT}px`;

  function draw(): void {
    const top = Math.floor(scroller.scrollTop / ROW_HEIGHT);
    const [start, end] = [Math.max(0, top - SPARE_ROWS), Math.min(found.length, top + ROWS_IN_VIEW + SPARE_ROWS)];
    const rows = found.slice(start, end).map((tensor, index) => tensorRow(tensor, start + index, columns));
    body.replaceChildren(spacer(start), ...rows, spacer(found.length - end));
  }

  function update(): void {
    found = find(input.value);
    const all = counted(tensors.length, 'tensor');
    count.textContent = found.length === tensors.length ? all : `${groupDigits(found.length)} of ${all}`;
    table.setAttribute('aria-rowcount', String(found.length + 1));
    scroller.scrollTop = 0;
    draw();
  }

  function search(words: string): void {
    input.value = words;
    update();
    input.scrollIntoView({ block: 'start' });
    scroller.focus({ preventScroll: true });
  }

  input.addEventListener('input', update);
  scroller.addEventListener('scroll', draw, { passive: true });
  update();
  const help = html('p', { class: 'caption' }, SEARCH_HELP);
  return {
    element: section('tensors', 'Tensors', help, html('div', { class: 'search' }, input, count), scroller),
    search,
  };
}
