// Matches each side to its tensor map as far as that goes, finds each weight's counterpart and brings the two to one
// layout. Of a weight that has none, it decides whether the other checkpoint leaves it out by design.

import { type Checkpoint, type Dialect, isProjector, PROJECTOR_PREFIX } from '../../checkpoint/checkpoint.js';
import type { Match } from '../../checkpoint/matching.js';
import { type Model, weightWithRole } from '../../checkpoint/model.js';
import { towersOf, towerViewIn, usedWeights } from '../../checkpoint/towers.js';
import { translate, translateMatch } from '../../checkpoint/translate.js';
import { orFault, unlessFault, WeightsmithError } from '../../errors.js';
import { examinerOf } from '../../formats/index.js';
import type { Comparable } from '../../formats/shared/examine.js';
import { dropReason } from '../../models/shared/architecture.js';
import { MTP_TENSOR } from '../../models/shared/mlx.js';
import { isAppendedMtp } from '../../models/shared/mtp.js';
import { ruleName } from '../../models/shared/rules.js';
import type { WarningLog } from '../../run/job.js';
import { encodingOf, rowLength, valueCount } from '../../tensor/encoding.js';
import { denseStrides } from '../../tensor/gathered.js';
import { applySteps, flattened, sliceOf } from '../../tensor/rearrange.js';
import { roleOf } from '../../tensor/roles.js';
import { constantView, type NamedView, type View, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { Config } from '../../text/config.js';
import { formatShape } from '../../text/phrases.js';
import type { Pair, Side } from './compare.js';
import { type Arithmetic, noiseBetween } from './noise.js';
import type { Cause } from './verdict.js';

/** One of the two checkpoints. */
export interface Compared extends Comparable {
  readonly checkpoint: Checkpoint;
  /** Absent without a tensor map. Its matches may be fewer than its rules. */
  readonly model: Model | undefined;
}

export function configOf({ checkpoint }: Compared): Config | undefined {
  return checkpoint.config instanceof Config ? checkpoint.config : undefined;
}

/** GGUF is the common form of a comparison, so a side that is one already is told from those that are put in it. */
export const isGguf = ({ checkpoint }: Compared): boolean => checkpoint.dialect === 'gguf';

export const areBothGguf = (a: Compared, b: Compared): boolean => isGguf(a) && isGguf(b);

/** Whether a GGUF is or lies between the two, which respells some settings and has no place for others. */
export function isThroughGguf(a: Compared, b: Compared): boolean {
  return a.isOfGguf !== b.isOfGguf || [a, b].some(isGguf);
}

/** Whether one version of transformers saved both, so that a key which only one has is no default spelled out. */
export function haveOneWriter(a: Compared, b: Compared): boolean {
  return configOf(a)?.get('transformers_version') === configOf(b)?.get('transformers_version');
}

/** Against a projector's GGUF, a multimodal model is its tower alone. */
async function openSide(checkpoint: Checkpoint, other: Checkpoint, warnings: WarningLog): Promise<Compared> {
  if (other.dialect === 'gguf' && isProjector(other)) {
    const { comparableTower } = await import('../../formats/gguf/examine-projector.js');
    const tower = await comparableTower(checkpoint, other);
    if (tower) return tower;
  }
  const examiner = await examinerOf(checkpoint);
  let model = orFault(() => examiner.partialModel(checkpoint));
  if (model instanceof WeightsmithError) {
    const message = `${model.message} Meanwhile, tensors are paired by name alone.`;
    warnings.add([{ code: 'compared-by-name', message }]);
    model = undefined;
  }
  return { checkpoint, model, ...(await examiner.comparable(checkpoint, model)) };
}

/** Through a GGUF, a folder is compared with the weights that a conversion adds to it. */
export async function openSides(
  first: Checkpoint,
  second: Checkpoint,
  warnings: WarningLog,
): Promise<[Compared, Compared]> {
  const [a, b] = [await openSide(first, second, warnings), await openSide(second, first, warnings)];
  if (!isThroughGguf(a, b)) return [a, b];
  async function completed(side: Compared, other: Compared): Promise<Compared> {
    const reranks = other.model?.architecture.answering !== undefined;
    const whole = side.model && (await side.withAddedHeads?.(reranks));
    return whole && whole !== side.checkpoint ? openSide(whole, other.checkpoint, warnings) : side;
  }
  return [await completed(a, b), await completed(b, a)];
}

/** One matrix or vector of each checkpoint, in one layout: a whole weight, or one expert of a stack. */
export interface Piece {
  /** What it is part of in A and in B. Where one side computes its values, `weight` is the other's. */
  readonly weight: Weight;
  readonly counterpart: Weight | undefined;
  /** Its own name, with its expert's number. */
  readonly label: string;
  readonly a: View;
  readonly b: View;
  readonly arithmetic?: Arithmetic;
  /** Set where the headers show a difference. */
  readonly misfit?: Cause;
}

export const withoutOnes = (shape: readonly number[]): number[] => shape.filter((size) => size !== 1);

/** Quantizers store a Conv1D as a linear layer, and it is read through a transpose. This gives it as it is stored. */
function asLinear({ dtype, shape, extents, transposed }: View): View | undefined {
  const packing = extents[0]?.packed?.packing;
  const source = packing?.operands.source;
  if (!source || !('strides' in packing) || encodingOf(dtype).kind !== 'quantized' || extents.length > 1)
    return undefined;
  const linear = transposed ? shape : shape.toReversed();
  const isTranspose = shape.length === 2 && String(packing.strides) === String(denseStrides(linear).toReversed());
  return isTranspose && source.extents[0]?.values === valueCount(shape) ? { ...source, shape: linear } : undefined;
}

/** An encoding's noise follows from the blocks along its rows, so both views are turned if a quantized one lies across. */
function alongBlocks(a: View, b: View): [View, View] {
  const liesAcross = [a, b].some((view) => !view.transposed && asLinear(view));
  const turn = (view: View): View => {
    const turned = liesAcross ? applySteps(view, [{ kind: 'transpose' }]) : view;
    return (turned.transposed && asLinear(turned)) || flattened(turned);
  };
  return [turn(a), turn(b)];
}

function shapeMisfit(a: readonly number[], b: readonly number[]): Cause {
  return { cause: 'shape', explanation: `A has the shape ${formatShape(a)} and B has ${formatShape(b)}.` };
}

export function misfitOf({ a, b, misfit, weight, counterpart }: Piece): Cause | undefined {
  if (misfit) return misfit;
  if (String(withoutOnes(a.shape)) !== String(withoutOnes(b.shape)))
    return shapeMisfit(weight.shape, counterpart?.shape ?? b.shape);
  if (a.dtype === b.dtype || isNumeric({ a, b })) return undefined;
  return { cause: 'type', explanation: `A is ${a.dtype} and B is ${b.dtype}, which cannot be compared as numbers.` };
}

export function isNumeric({ a, b }: Pick<Piece, 'a' | 'b'>): boolean {
  return encodingOf(a.dtype).decodes && encodingOf(b.dtype).decodes;
}

/** For a piece whose sides have equally many values. */
export function pairOf(piece: Piece): Pair & { readonly shape: readonly number[] } {
  const [a, b] = alongBlocks(piece.a, piece.b);
  const shape = withoutOnes(a.shape);
  const noise = noiseBetween(piece.weight, piece.counterpart, piece.arithmetic);
  return { a, b, shape, count: valueCount(shape), columns: Math.max(1, rowLength(shape)), noise };
}

/** A rule as one checkpoint stores it. */
interface Stored {
  readonly model: Model;
  readonly match: Match;
}

export interface Alignment {
  readonly a: Compared;
  readonly b: Compared;
  readonly pieces: readonly Piece[];
  readonly onlyInA: readonly Weight[];
  readonly onlyInB: readonly Weight[];
}

/** The first of these that either side has is the common one. So quantized rows stay rows, and no logarithm is taken. */
const PREFERRED_DIALECTS: readonly Dialect[] = ['gguf', 'mlx', 'hf'];

/** Undefined if what is stored does not have the shape that the config gives. */
function viewsIn(dialect: Dialect, { model, match }: Stored): NamedView[] | undefined {
  return unlessFault(() => translate({ ...model, matches: [match] }, dialect, { splitExperts: true }));
}

function arithmeticOf({ match: { rule } }: Stored): Arithmetic | undefined {
  const steps = [rule.gguf, rule.mlx].flatMap(({ written }) => written.steps ?? []);
  const maps = steps.flatMap((step) => (step.kind === 'map' ? [step.map] : []));
  if (maps.length === 0) return undefined;
  return maps.includes('negate-exp') ? 'exponential' : 'shift';
}

/** A GGUF has more or fewer rows of it, so a folder that was made from one is compared in that form too. */
function hasOtherRowsInGguf({ match: { rule } }: Stored): boolean {
  return rule.gguf.written.steps?.some(({ kind }) => kind === 'drop-rows' || kind === 'add-rows') ?? false;
}

function plainPiece(a: Stored, b: Stored, isThrough: boolean): Piece {
  const [weight, counterpart] = [a.match.weights[0] as Weight, b.match.weights[0] as Weight];
  // A misshapen tensor cannot be translated, so the other one comes to it.
  const misshapen = [a, b].filter((side) => !viewsIn(side.model.dialect, side));
  const candidates = misshapen.length > 0 ? misshapen : [a, b];
  const preferred = PREFERRED_DIALECTS.find((each) =>
    candidates.some(({ model }) => model.dialect === each),
  ) as Dialect;
  const dialect = isThrough && misshapen.length === 0 && [a, b].some(hasOtherRowsInGguf) ? 'gguf' : preferred;
  return {
    weight,
    counterpart,
    label: ruleName(a.match.rule),
    a: viewsIn(dialect, a)?.[0]?.view ?? viewOf(weight),
    b: viewsIn(dialect, b)?.[0]?.view ?? viewOf(counterpart),
    arithmetic: arithmeticOf(a),
  };
}

const holderOf = ({ match: { weights } }: Stored, place: number): Weight => weights[place] ?? (weights[0] as Weight);

/** A piece for each of the views into which both sides are cut: a rule's experts, or the tensors that one side splits. */
function piecesApart(a: Stored, b: Stored, viewsOf: (side: Stored) => readonly NamedView[] | undefined): Piece[] {
  const [viewsA, viewsB] = [viewsOf(a), viewsOf(b)];
  if (viewsA && viewsB && viewsA.length === viewsB.length) {
    return viewsA.map(({ name, view }, place) => ({
      weight: holderOf(a, place),
      counterpart: holderOf(b, place),
      label: name,
      a: view,
      b: (viewsB[place] as NamedView).view,
      arithmetic: arithmeticOf(a),
    }));
  }
  // Within a dialect, names still pair those that fit.
  if (a.model.dialect === b.model.dialect) return [];
  return a.match.weights.map((weight, place) => {
    const counterpart = holderOf(b, place);
    return { ...namedPiece(weight, counterpart), misfit: shapeMisfit(weight.shape, counterpart.shape) };
  });
}

/** Two configs may cut one tensor into different numbers of pieces. A side that has it whole is cut as the other is. */
function cutLike(side: Stored, { match: { rule } }: Stored): Stored {
  const { model, match } = side;
  if (match.weights.length > 1 || match.rule.shapes.length >= rule.shapes.length) return side;
  const form = rule[model.dialect].read.find(({ names }) => names.length === 1);
  return form ? { model, match: { ...match, rule, form } } : side;
}

function rulePieces(a: Stored, b: Stored, isThrough: boolean): Piece[] {
  if (a.match.rule.experts) return piecesApart(a, b, (side) => viewsIn('hf', side));
  const { form } = (b.match.weights.length > a.match.weights.length ? b : a).match;
  if (form.names.length === 1) return [plainPiece(a, b, isThrough)];
  return piecesApart(cutLike(a, b), cutLike(b, a), ({ match }) => unlessFault(() => translateMatch(match, form)));
}

function mappedPieces(modelA: Model, modelB: Model, isThrough: boolean): Piece[] {
  const nameInGguf = ({ rule }: Match): string => rule.gguf.written.names.join();
  const matchesB = new Map(modelB.matches.map((match) => [ruleName(match.rule), match]));
  // Families that a GGUF does not tell apart may have other names in transformers.
  const kinB = new Map(isThrough ? modelB.matches.map((match) => [nameInGguf(match), match]) : []);
  return modelA.matches.flatMap((match) => {
    const other = matchesB.get(ruleName(match.rule)) ?? kinB.get(nameInGguf(match));
    return other ? rulePieces({ model: modelA, match }, { model: modelB, match: other }, isThrough) : [];
  });
}

function namedPiece(weight: Weight, counterpart: Weight): Piece {
  return { weight, counterpart, label: weight.name, a: viewOf(weight), b: viewOf(counterpart) };
}

/** Without a tensor map, a stack of experts is known by its name and its three axes. */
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

/** Towers go by the names and the layout of mlx-vlm, which has one spelling where transformers has several. */
function towerPieces(a: Compared, b: Compared): Piece[] {
  const [inA, inB] = [a, b].map(({ checkpoint }) => {
    const towers = towersOf(checkpoint);
    const views = towers?.weights.map((each) => ({ weight: each.weight, ...towerViewIn('mlx', towers, each) }));
    return new Map(views?.map((each) => [each.name, each]));
  });
  return [...(inA ?? [])].flatMap(([name, { weight, view }]) => {
    const other = inB?.get(name);
    const isPairedByName = a.checkpoint.dialect === b.checkpoint.dialect && other?.weight.name === weight.name;
    if (!other || isPairedByName) return [];
    return [{ weight, counterpart: other.weight, label: weight.name, a: view, b: other.view }];
  });
}

/** Whether one tensor map serves both. A GGUF may not tell apart the families that share its name. */
export function areKin(a: Compared, b: Compared): boolean {
  return a.model !== undefined && a.model.architecture.gguf === b.model?.architecture.gguf;
}

export function align(a: Compared, b: Compared): Alignment {
  const byTensorMap =
    a.model && b.model && areKin(a, b)
      ? [...mappedPieces(a.model, b.model, isThroughGguf(a, b)), ...towerPieces(a, b)]
      : [];
  const paired = new Set(byTensorMap.flatMap(({ weight, counterpart }) => [weight, counterpart]));
  const unpaired = ({ checkpoint }: Compared): Weight[] =>
    [...checkpoint.weights.values()].filter((weight) => !paired.has(weight));
  const byName = unpaired(a).flatMap((weight) => {
    const counterpart = b.checkpoint.weights.get(weight.name);
    if (!counterpart || paired.has(counterpart)) return [];
    paired.add(weight).add(counterpart);
    return withExpertsApart(namedPiece(weight, counterpart));
  });
  return { a, b, pieces: [...byTensorMap, ...byName], onlyInA: unpaired(a), onlyInB: unpaired(b) };
}

export interface Unpaired {
  readonly weight: Weight;
  /** Why the other checkpoint need not store it. */
  readonly leftOut?: string;
  /** Set where the reason holds only if the weight equals something else that the other has. */
  readonly proof?: Piece;
}

const MTP = 'multi-token prediction, which only some runtimes use';
const VISION = 'the vision encoder, which a text model does not need';
const TIED = 'the head is tied to the embedding';

/** By weight, the component that a dialect or a runtime may do without. */
function optionalComponents({ checkpoint, model }: Compared): Map<Weight, string> {
  const components = new Map<Weight, string>();
  const isMtp = (name: string): boolean =>
    MTP_TENSOR.test(name) || (model !== undefined && isAppendedMtp(model.architecture, model.config, name));
  for (const weight of checkpoint.weights.values()) {
    const { name } = weight;
    const dropped = model && dropReason(model.architecture, name);
    const isBesideText = roleOf(name) === 'vision' && model?.architecture.gguf !== PROJECTOR_PREFIX;
    const component = isBesideText ? VISION : isMtp(name) ? MTP : dropped;
    if (component) components.set(weight, component);
  }
  for (const { rule, weights } of model?.matches ?? []) {
    if (isMtp(ruleName(rule))) for (const weight of weights) components.set(weight, MTP);
  }
  return components;
}

/** Whatever the config says: transformers runs a stored head that differs from the embedding. */
function loneHead(weight: Weight, other: Compared, side: Side): Unpaired {
  const embedding = other.model && weightWithRole(other.model, 'embedding');
  if (!embedding) return { weight };
  return { weight, leftOut: TIED, proof: side === 'a' ? namedPiece(weight, embedding) : namedPiece(embedding, weight) };
}

/** `weights` are `owner`'s, which is on this `side`. */
export function explainUnpaired(weights: readonly Weight[], owner: Compared, other: Compared, side: Side): Unpaired[] {
  const components = optionalComponents(owner);
  const componentsOfOther = new Set(optionalComponents(other).values());
  const constants = other.constants();
  const head = owner.model?.architecture.text.head && weightWithRole(owner.model, 'head');
  const dialects = new Set([owner.checkpoint.dialect, other.checkpoint.dialect]);
  const isConverted = weights.length > 0 && (dialects.size > 1 || isThroughGguf(owner, other));
  const dropped = new Map(isConverted ? owner.dropped().map(({ name, reason }) => [name, reason]) : []);

  const [towers, haveTowers] = [towersOf(owner.checkpoint), towersOf(other.checkpoint) !== undefined];
  const inTowers = new Set(towers && usedWeights(towers).map(({ weight }) => weight));

  return weights.map((weight): Unpaired => {
    if (weight === head) return loneHead(weight, other, side);
    const component = components.get(weight) ?? dropped.get(weight.name);
    // A component is left out whole or not at all, though across dialects the names of some cannot be paired.
    const isPairable = dialects.size === 1 || component === MTP || (haveTowers && inTowers.has(weight));
    const isIncomplete = component !== undefined && componentsOfOther.has(component) && isPairable;
    // Between two GGUFs, no config can stand in for a tensor.
    const isNeeded = areBothGguf(owner, other) && component !== MTP && component !== VISION;
    if (component === undefined || isIncomplete || isNeeded) return { weight };
    const constant = constants.find(({ name }) => name === weight.name);
    if (!constant) return { weight, leftOut: component };
    const [stored, computed] = [viewOf(weight), constantView(constant.values)];
    const views = side === 'a' ? { a: stored, b: computed } : { a: computed, b: stored };
    const proof: Piece = { weight, counterpart: undefined, label: weight.name, ...views, arithmetic: 'exponential' };
    return { weight, leftOut: component, proof };
  });
}
