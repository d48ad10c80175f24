// Suggests the name that a user probably meant.
import { distance } from 'fastest-levenshtein';

/** Comparing costs the product of two lengths, and nothing this long is a typing mistake. */
const LONGEST_COMPARED = 200;

/** The candidate that is fewest edits from a mistyped word. `spellings` gives each form in which one may be written. */
export function nearest(
  word: string,
  candidates: readonly string[],
  spellings: (candidate: string) => readonly string[] = (candidate) => [candidate],
): string | undefined {
  const typed = word.slice(0, LONGEST_COMPARED).toLowerCase();
  let best: string | undefined;
  let fewest = Infinity;
  for (const candidate of candidates) {
    const edits = Math.min(
      ...spellings(candidate.slice(0, LONGEST_COMPARED).toLowerCase()).map((form) => distance(typed, form)),
    );
    if (edits >= fewest) continue;
    best = candidate;
    fewest = edits;
  }
  return best;
}

/** Every sequence of whole dot-separated segments in a name. */
export function segmentRuns(name: string): string[] {
  const segments = name.split('.');
  return segments.flatMap((_, first) =>
    segments.slice(first).map((_, extra) => segments.slice(first, first + extra + 1).join('.')),
  );
}
