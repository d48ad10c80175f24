// Error against size, with the error on a scale of ratios.
import { formatBytes } from '../../../text/phrases.js';
import type { Curve, CurveMark, CurvePoint } from '../data.js';
import { html, section, svg } from './elements.js';

const ROUND_FACTORS = [1, 2, 5];
const MOST_RATIO_TICKS = 8;

/** Up to about `count` sizes at which to label an axis, round in the binary unit in which they are shown. */
function byteTicks(smallest: number, largest: number, count: number): number[] {
  const unit = 1024 ** Math.floor(Math.log(largest) / Math.log(1024));
  const least = (largest - smallest) / unit / Math.max(2, count);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = unit * power * (ROUND_FACTORS.find((factor) => factor * power >= least) ?? 10);
  const first = Math.ceil(smallest / step);
  return Array.from({ length: Math.floor(largest / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** At 1, 2 and 5 times the powers of ten, or at fewer where those would crowd. */
function ratioTicks(lowest: number, highest: number): number[] {
  const first = Math.floor(Math.log10(lowest));
  const powers = Array.from(
    { length: Math.ceil(Math.log10(highest)) - first + 1 },
    (_, index) => 10 ** (first + index),
  );
  const isInside = (value: number): boolean => value >= lowest && value <= highest;
  const fine = powers.flatMap((power) => ROUND_FACTORS.map((factor) => factor * power)).filter(isInside);
  if (fine.length <= MOST_RATIO_TICKS) return fine;
  const coarse = powers.filter(isInside);
  return coarse.filter((_, index) => index % Math.ceil(coarse.length / MOST_RATIO_TICKS) === 0);
}

/** In pixels. */
const HEIGHT = 340;
const MARGIN = { left: 58, right: 36, top: 36, bottom: 26 };
const LABEL = { height: 11, gap: 8 };

interface Spot {
  readonly x: number;
  readonly y: number;
}

interface Frame {
  readonly spotOf: (point: CurvePoint) => Spot;
  readonly axes: readonly SVGElement[];
}

const shortNumber = (value: number): string =>
  value !== 0 && (value < 1e-3 || value >= 1e5)
    ? value.toExponential(1).replace('.0', '')
    : String(Number(value.toPrecision(3)));

/** An error of zero lies on the lower edge. */
function frameOf(points: readonly CurvePoint[], width: number): Frame {
  const sizes = points.map(({ bytes }) => bytes);
  const errors = points.map(({ error }) => error).filter((error) => error > 0);
  const [smallest, largest] = [0.97 * Math.min(...sizes), 1.03 * Math.max(...sizes)];
  const [lowest, highest] = errors.length === 0 ? [0.1, 1] : [Math.min(...errors) / 1.3, 1.3 * Math.max(...errors)];
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const xOf = (bytes: number): number =>
    MARGIN.left + ((right - MARGIN.left) * (bytes - smallest)) / (largest - smallest);
  const yOf = (error: number): number =>
    bottom - ((bottom - MARGIN.top) * Math.log(Math.max(error, lowest) / lowest)) / Math.log(highest / lowest);
  const axes = [
    ...byteTicks(smallest, largest, width / 90).flatMap((bytes) => [
      svg('line', { class: 'rule', x1: xOf(bytes), x2: xOf(bytes), y1: MARGIN.top, y2: bottom }),
      svg('text', { class: 'tick', x: xOf(bytes), y: HEIGHT - 8, 'text-anchor': 'middle' }, formatBytes(bytes)),
    ]),
    ...ratioTicks(lowest, highest).flatMap((error) => [
      svg('line', { class: 'rule', x1: MARGIN.left, x2: right, y1: yOf(error), y2: yOf(error) }),
      svg('text', { class: 'tick', x: MARGIN.left - 6, y: yOf(error) + 4, 'text-anchor': 'end' }, shortNumber(error)),
    ]),
  ];
  return { spotOf: ({ bytes, error }) => ({ x: xOf(bytes), y: yOf(error) }), axes };
}

/** Names rise at 45 degrees, across the falling line of marks. Those that would cover each other share a label. */
function markLabels(marks: readonly CurveMark[], { spotOf }: Frame): SVGElement[] {
  const labels: { spot: Spot; lane: number; names: string[] }[] = [];
  for (const mark of marks) {
    const spot = spotOf(mark);
    const lane = (spot.x + spot.y) / Math.SQRT2;
    const close = labels.find((label) => Math.abs(label.lane - lane) < LABEL.height);
    if (close) close.names.push(mark.name);
    else labels.push({ spot, lane, names: [mark.name] });
  }
  return labels.map(({ spot: { x, y }, names }) =>
    svg('text', { x: LABEL.gap, y: 3, transform: `translate(${x} ${y}) rotate(-45)` }, names.join(', ')),
  );
}

const tip = ({ name, bytes, error }: CurveMark): SVGElement =>
  svg('title', {}, `${name}: ${formatBytes(bytes)}, ${shortNumber(error)}`);

function bestModels({ points, chosen }: NonNullable<Curve['best']>, { spotOf }: Frame): [SVGElement, SVGElement] {
  const line = points.map(spotOf).map(({ x, y }) => `${x},${y}`);
  const { x, y } = spotOf(chosen);
  return [
    svg('polyline', { class: 'line', points: line.join(' ') }),
    svg('circle', { class: 'chosen', cx: x, cy: y, r: 6 }, tip(chosen)),
  ];
}

function chart({ marks, best }: Curve, width: number): SVGElement {
  const frame = frameOf([...marks, ...(best ? [...best.points, best.chosen] : [])], width);
  const squares = marks.map((mark) => {
    const { x, y } = frame.spotOf(mark);
    return svg('rect', { class: 'preset', x: x - 4, y: y - 4, width: 8, height: 8 }, tip(mark));
  });
  const [line = '', chosen = ''] = best ? bestModels(best, frame) : [];
  return svg(
    'svg',
    { width, height: HEIGHT, role: 'img', 'aria-label': 'Error against size. The list below has the marked points.' },
    ...frame.axes,
    line,
    ...squares,
    ...markLabels(marks, frame),
    chosen,
  );
}

function marksList({ marks, best, errorTitle }: Curve): HTMLElement {
  const rows = [...(best ? [best.chosen] : []), ...marks]
    .sort((a, b) => a.bytes - b.bytes)
    .map(({ name, bytes, error }) => {
      const numbers = [formatBytes(bytes), shortNumber(error)].map((text) => html('td', { class: 'number' }, text));
      return html('tr', {}, html('th', { scope: 'row' }, name), ...numbers);
    });
  const titles = ['Size', errorTitle].map((title) => html('th', { scope: 'col', class: 'number' }, title));
  const table = html('table', {}, html('thead', {}, html('tr', {}, html('td'), ...titles)), html('tbody', {}, ...rows));
  return html('details', {}, html('summary', {}, 'The marked points, as numbers'), table);
}

export function curveSection(curve: Curve): HTMLElement {
  const holder = html('div', { class: 'chart' });
  holder.style.height = `${HEIGHT}px`;
  // Drawn at its real width, so that its text keeps its size on a phone.
  new ResizeObserver(() => holder.replaceChildren(chart(curve, holder.clientWidth))).observe(holder);
  const key = (kind: string, label: string): HTMLElement =>
    html('li', {}, html('span', { class: `key ${kind}` }), label);
  const { best, marks, marksTitle } = curve;
  const keys = best ? [key('line', 'the best fit at each size'), key('chosen', best.chosen.name)] : [];
  if (marks.length > 0) keys.push(key('preset', marksTitle));
  return section(
    'curve',
    `${curve.errorTitle} against size`,
    html('p', { class: 'caption' }, curve.caption),
    holder,
    html('ul', { class: 'legend', 'aria-label': 'Legend' }, ...keys),
    marksList(curve),
  );
}
