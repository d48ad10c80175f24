// The plot of KL divergence against size on a release's card. It is an SVG with no script, for the Hub to show.
import { formatBytes } from '../text/phrases.js';
import type { Quant } from './record.js';

const [WIDTH, HEIGHT] = [720, 400];
const FRAME = { left: 70, right: 640, top: 20, bottom: 350 };
const LINE_HEIGHT = 14;
const LABEL_WIDTH = 64;
const SIZE_TICKS = 4;
/** A divergence below this is noise, and may even be negative. */
const LOWEST_DIVERGENCE = 1e-5;

interface Point {
  readonly x: number;
  readonly y: number;
}

/** Maps `from` to `start` and `to` to `end`. */
function linear(from: number, to: number, start: number, end: number): (value: number) => number {
  return (value) => Math.round(start + ((value - from) / (to - from)) * (end - start));
}

const label = ({ x, y }: Point, anchor: string, text: string): string =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}">${text}</text>`;

const gridLine = (from: Point, to: Point): string =>
  `<line x1="${from.x}" y1="${from.y}" x2="${to.x}" y2="${to.y}" stroke="#ddd"/>`;

/** A label that would cover an earlier one moves down. */
function labelPlaces(points: readonly Point[]): Point[] {
  const placed: Point[] = [];
  for (const { x, y } of points) {
    let place = { x: x + 8, y: y - 4 };
    const covers = (other: Point): boolean =>
      Math.abs(other.x - place.x) < LABEL_WIDTH && Math.abs(other.y - place.y) < LINE_HEIGHT;
    while (placed.some(covers)) place = { ...place, y: place.y + 2 };
    placed.push(place);
  }
  return placed;
}

/** For measured quants, smallest first. A type's name has only letters, digits and underscores. */
export function qualityPlot(quants: readonly Quant[]): string {
  const { left, right, top, bottom } = FRAME;
  const powers = quants.map(({ quality }) => Math.log10(Math.max(quality?.divergence.value ?? 0, LOWEST_DIVERGENCE)));
  const [lowest, highest] = [Math.floor(Math.min(...powers)), Math.floor(Math.max(...powers)) + 1];
  const sizes = quants.map(({ bytes }) => bytes);
  const [smallest, largest] = [0.95 * Math.min(...sizes), 1.02 * Math.max(...sizes)];
  const [xOf, yOf] = [linear(smallest, largest, left, right), linear(lowest, highest, bottom, top)];

  const marks: string[] = [];
  for (let power = lowest; power <= highest; power++) {
    const y = yOf(power);
    marks.push(
      gridLine({ x: left, y }, { x: right, y }),
      label({ x: left - 8, y: y + 4 }, 'end', String(Number(`1e${power}`))),
    );
  }
  for (let tick = 0; tick <= SIZE_TICKS; tick++) {
    const bytes = smallest + ((largest - smallest) * tick) / SIZE_TICKS;
    const x = xOf(bytes);
    marks.push(gridLine({ x, y: top }, { x, y: bottom }), label({ x, y: bottom + 18 }, 'middle', formatBytes(bytes)));
  }
  const points = sizes.map((bytes, index) => ({ x: xOf(bytes), y: yOf(powers[index] as number) }));
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" viewBox="0 0 ${WIDTH} ${HEIGHT}" font-family="sans-serif" font-size="12" fill="#222">`,
    '<title>KL divergence against size</title>',
    `<rect width="${WIDTH}" height="${HEIGHT}" fill="#fff"/>`,
    ...marks,
    label({ x: (left + right) / 2, y: HEIGHT - 10 }, 'middle', 'Size'),
    `<g transform="rotate(-90)">${label({ x: -(top + bottom) / 2, y: 16 }, 'middle', 'KL divergence (lower is better)')}</g>`,
    ...points.map(({ x, y }) => `<circle cx="${x}" cy="${y}" r="4" fill="#1f63b5"/>`),
    ...labelPlaces(points).map((place, index) => label(place, 'start', quants[index]?.type ?? '')),
    '</svg>\n',
  ].join('\n');
}
