/** Nine digits tell any two f32 values apart. */
const MOST_DIGITS = 9;

/** The number with the fewest digits that rounds to the same f32: 1e-5 for 0.000009999999747378752. */
export function shortestFloat32(value: number): number {
  for (let digits = 1; digits <= MOST_DIGITS; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === Math.fround(value)) return short;
  }
  return value;
}
