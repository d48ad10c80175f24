// The heat maps' scale: steps of equal ratio. The style sheet gives each a lightness of its own.
export const STEPS = 7;
/** One nearly exact tensor should not squeeze all others into the last step. */
const WIDEST_RATIO = 1000;

export interface Scale {
  readonly lowest: number;
  readonly highest: number;
}

/** Of the positive values, if there are any. */
export function scaleOf(values: readonly number[]): Scale | undefined {
  const positive = values.filter((value) => value > 0);
  if (positive.length === 0) return undefined;
  const highest = Math.max(...positive);
  return { lowest: Math.max(Math.min(...positive), highest / WIDEST_RATIO), highest };
}

export const isFlat = ({ lowest, highest }: Scale): boolean => highest / lowest < 1.001;

/** From 1 to STEPS, or 0 for zero. */
export function stepOf(value: number, scale: Scale | undefined): number {
  if (!scale || value <= 0) return 0;
  if (isFlat(scale)) return 2;
  const share = Math.log(value / scale.lowest) / Math.log(scale.highest / scale.lowest);
  return Math.max(1, Math.min(STEPS, 1 + Math.floor(share * STEPS)));
}

/** The value at which a step ends. */
export function endOfStep(step: number, { lowest, highest }: Scale): number {
  return lowest * (highest / lowest) ** (step / STEPS);
}
