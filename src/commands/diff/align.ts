// Finds each weight's counterpart, and brings the two to one layout.
import type { Dialect } from '../../checkpoint/checkpoint.js';
import type { Match } from '../../checkpoint/matching.js';
import type { Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { orFault } from '../../formats/shared/examine.js';
import { mlxSteps } from '../../models/shared/mlx.js';
import { valueCount } from '../../tensor/encoding.js';
import { sliceOf } from '../../tensor/rearrange.js';
import { roleOf } from '../../tensor/roles.js';
import { type NamedView, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Arithmetic } from './compare-task.js';
import { misfitOf, type Piece, shapeMisfit } from './pieces.js';
import type { Compared } from './sides.js';

/** A rule as one checkpoint stores it. */
interface Stored {
  readonly model: Model;
  readonly match: Match;
}

export interface Alignment {
  readonly pieces: readonly Piece[];
  readonly onlyInA: readonly Weight[];
  readonly onlyInB: readonly Weight[];
}

/** The first of these that either side has is the common one. So quantized rows stay rows, and no logarithm is taken. */
const PREFERRED_DIALECTS: readonly Dialect[] = ['gguf', 'mlx', 'hf'];

/** Undefined if what is stored does not have the shape that the config gives. */
function viewsIn(dialect: Dialect, { model, match }: Stored): NamedView[] | undefined {
  const views = orFault(() => translate({ ...model, matches: [match] }, dialect, { splitExperts: true }));
  return Array.isArray(views) ? views : undefined;
}

function arithmeticOf({ model, match: { rule } }: Stored): Arithmetic | undefined {
  const steps = [...(rule.steps ?? []), ...mlxSteps(model.architecture.mlx, rule.hf)];
  const maps = steps.flatMap((step) => (step.kind === 'map' ? [step.map] : []));
  if (maps.length === 0) return undefined;
  return maps.includes('negate-exp') ? 'exponential' : 'shift';
}

function plainPiece(a: Stored, b: Stored): Piece {
  const [weight, counterpart] = [a.match.weights[0] as Weight, b.match.weights[0] as Weight];
  // A misshapen tensor cannot be translated, so the other one comes to it.
  const misshapen = [a, b].filter((side) => !viewsIn(side.model.dialect, side));
  const candidates = misshapen.length > 0 ? misshapen : [a, b];
  const dialect = PREFERRED_DIALECTS.find((each) => candidates.some(({ model }) => model.dialect === each)) as Dialect;
  return {
    weight,
    counterpart,
    label: a.match.rule.hf,
    a: viewsIn(dialect, a)?.[0]?.view ?? viewOf(weight),
    b: viewsIn(dialect, b)?.[0]?.view ?? viewOf(counterpart),
    arithmetic: arithmeticOf(a),
  };
}

const holderOf = ({ match: { weights } }: Stored, expert: number): Weight => weights[expert] ?? (weights[0] as Weight);

function expertPieces(a: Stored, b: Stored): Piece[] {
  const [viewsA, viewsB] = [viewsIn('hf', a), viewsIn('hf', b)];
  if (viewsA && viewsB && viewsA.length === viewsB.length) {
    return viewsA.map(({ name, view }, expert) => ({
      weight: holderOf(a, expert),
      counterpart: holderOf(b, expert),
      label: name,
      a: view,
      b: (viewsB[expert] as NamedView).view,
    }));
  }
  // Within a dialect, names still pair those that fit.
  if (a.model.dialect === b.model.dialect) return [];
  return a.match.weights.map((weight, expert) => {
    const counterpart = holderOf(b, expert);
    return { ...namedPiece(weight, counterpart), misfit: shapeMisfit(weight.shape, counterpart.shape) };
  });
}

function tablePieces(modelA: Model, modelB: Model): Piece[] {
  const matchesB = new Map(modelB.matches.map((match) => [match.rule.hf, match]));
  return modelA.matches.flatMap((match) => {
    const other = matchesB.get(match.rule.hf);
    if (!other) return [];
    const [a, b] = [
      { model: modelA, match },
      { model: modelB, match: other },
    ];
    return match.rule.experts ? expertPieces(a, b) : [plainPiece(a, b)];
  });
}

export function namedPiece(weight: Weight, counterpart: Weight): Piece {
  return { weight, counterpart, label: weight.name, a: viewOf(weight), b: viewOf(counterpart) };
}

/** Without a table, a stack of experts is known by its name and its three axes. */
function withExpertsApart(piece: Piece): Piece[] {
  const [experts = 0, ...matrix] = piece.a.shape;
  if (matrix.length !== 2 || experts === 0 || roleOf(piece.label) !== 'experts' || misfitOf(piece)) return [piece];
  return Array.from({ length: experts }, (_, expert) => ({
    ...piece,
    label: `${piece.label}.${expert}.`,
    a: sliceOf(piece.a, expert * valueCount(matrix), matrix),
    b: sliceOf(piece.b, expert * valueCount(matrix), matrix),
  }));
}

export function align(a: Compared, b: Compared): Alignment {
  const byTable = a.model && b.model?.architecture === a.model.architecture ? tablePieces(a.model, b.model) : [];
  const paired = new Set(byTable.flatMap(({ weight, counterpart }) => [weight, counterpart]));
  const unpaired = ({ checkpoint }: Compared): Weight[] =>
    [...checkpoint.weights.values()].filter((weight) => !paired.has(weight));
  const byName = unpaired(a).flatMap((weight) => {
    const counterpart = b.checkpoint.weights.get(weight.name);
    if (!counterpart || paired.has(counterpart)) return [];
    paired.add(weight).add(counterpart);
    return withExpertsApart(namedPiece(weight, counterpart));
  });
  return { pieces: [...byTable, ...byName], onlyInA: unpaired(a), onlyInB: unpaired(b) };
}
