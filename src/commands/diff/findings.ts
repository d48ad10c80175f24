// What is said of each weight.
import type { Weight } from '../../tensor/weight.js';
import type { Judged } from './judge.js';
import type { Piece, Unpaired } from './pairing.js';
import { addTally, emptyTally, type Tally } from './tally.js';
import type { CauseCode } from './verdict.js';
import { allowedError, cosineOf, relativeError, type Verdict } from './verdict.js';

export interface WeightComparison {
  /** As A stores it, or B if only B does. */
  readonly name: string;
  readonly status: Verdict | 'only-in-a' | 'only-in-b';
  /** The RMS of B − A over that of A, of the finite values. Null where no numbers were compared. */
  readonly relativeError: number | null;
  readonly largestError?: number;
  readonly cosine?: number;
  /** The relative error up to which it is close. */
  readonly allowedError?: number;
  readonly nameInB?: string;
  readonly dtypeA?: string;
  readonly dtypeB?: string;
  readonly cause?: CauseCode;
  /** The cause, for people. */
  readonly explanation?: string;
  /** Set where only one side has it, and that is no fault. It says why. */
  readonly leftOut?: string;
}

type Errors = Pick<WeightComparison, 'relativeError' | 'largestError' | 'cosine' | 'allowedError'>;

const WORST_FIRST: readonly Verdict[] = ['different', 'close', 'identical'];

function errorsOf(judged: readonly Judged[], status: Verdict, tolerance: number | undefined): Errors {
  const total: Tally = emptyTally();
  for (const { tally } of judged) if (tally) addTally(total, tally);
  if (total.count === 0) return { relativeError: status === 'identical' ? 0 : null };
  return {
    relativeError: relativeError(total),
    largestError: total.largestError,
    cosine: cosineOf(total),
    allowedError: tolerance ?? allowedError(total),
  };
}

/** A stack is as bad as its worst expert. */
export function pairedFinding(
  { weight, counterpart }: Piece,
  judged: readonly Judged[],
  tolerance: number | undefined,
): WeightComparison {
  const status = WORST_FIRST.find((each) => judged.some(({ verdict }) => verdict === each)) as Verdict;
  return {
    name: weight.name,
    status,
    ...errorsOf(judged, status, tolerance),
    nameInB: counterpart?.name,
    dtypeA: weight.dtype,
    dtypeB: counterpart?.dtype,
    ...judged.find(({ cause }) => cause)?.cause,
  };
}

function doubtAbout(weight: Weight, proof: Piece): string {
  return proof.counterpart
    ? `The other side uses its embedding as the head, and ${weight.name} differs from that.`
    : "It differs from what the other side's config gives.";
}

export function unpairedFinding(
  side: 'a' | 'b',
  { weight, leftOut, proof }: Unpaired,
  judged: ReadonlyMap<Piece, Judged>,
): WeightComparison {
  const type = side === 'a' ? { dtypeA: weight.dtype } : { dtypeB: weight.dtype };
  const finding = { name: weight.name, status: `only-in-${side}`, relativeError: null, ...type } as const;
  if (proof && judged.get(proof)?.verdict === 'different')
    return { ...finding, explanation: doubtAbout(weight, proof) };
  return leftOut === undefined ? finding : { ...finding, leftOut };
}

export function isMismatch({ status, leftOut }: WeightComparison): boolean {
  return status !== 'identical' && status !== 'close' && leftOut === undefined;
}
