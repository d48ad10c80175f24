/** Gives undefined if synchronous work throws. It is for failures whose cause changes nothing. */
export function unlessItFails<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
