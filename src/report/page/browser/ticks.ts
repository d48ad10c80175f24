// Round values at which to label an axis.
const ROUND_FACTORS = [1, 2, 5];
const MOST_RATIO_TICKS = 8;

/** Up to about `count`, round in the binary unit in which they are shown. */
export function byteTicks(smallest: number, largest: number, count: number): number[] {
  const unit = 1024 ** Math.floor(Math.log(largest) / Math.log(1024));
  const least = (largest - smallest) / unit / Math.max(2, count);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = unit * power * (ROUND_FACTORS.find((factor) => factor * power >= least) ?? 10);
  const first = Math.ceil(smallest / step);
  return Array.from({ length: Math.floor(largest / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** At 1, 2 and 5 times the powers of ten, or at fewer where those would crowd. */
export function ratioTicks(lowest: number, highest: number): number[] {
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
