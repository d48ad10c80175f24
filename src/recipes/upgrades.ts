// The terms in which presets.ts says where a preset changes its type.

/** What llama.cpp's presets ask about a model. */
export interface ModelTraits {
  readonly architecture: string;
  readonly layers: number;
  /** Query heads for each key and value head. */
  readonly queriesPerKey: number;
  readonly experts: number;
  readonly hasImportance: boolean;
}

/** Where a tensor stands among those of its kind. */
export interface Place {
  readonly index: number;
  readonly count: number;
}

/** Gives the type that replaces the preset's base type, if any does. */
export type Upgrade = (place: Place, model: ModelTraits) => string | undefined;

export const isFalcon = (model: ModelTraits): boolean => model.architecture === 'falcon';
export const inFirst = (parts: number, { index, count }: Place): boolean => index < Math.floor(count / parts);
const inLastEighth = ({ index, count }: Place): boolean => index >= Math.floor((7 * count) / 8);
export const isGrouped = (model: ModelTraits): boolean => model.queriesPerKey >= 4;

/** The first and last eighth of the layers, and every third one between. */
export function isSensitive(place: Place): boolean {
  return inFirst(8, place) || inLastEighth(place) || (place.index - Math.floor(place.count / 8)) % 3 === 2;
}

export const always =
  (type: string): Upgrade =>
  () =>
    type;
export const whereSensitive =
  (type: string): Upgrade =>
  (place) =>
    isSensitive(place) ? type : undefined;
export const exceptFalcon =
  (type: string): Upgrade =>
  (_, model) =>
    isFalcon(model) ? undefined : type;
export const q5kButFalconQ4k: Upgrade = (_, model) => (isFalcon(model) ? 'Q4_K' : 'Q5_K');

export const whereGrouped =
  (type: string): Upgrade =>
  (_, model) =>
    isGrouped(model) ? type : undefined;
export const earlyWithImportance =
  (type: string): Upgrade =>
  (place, model) =>
    inFirst(8, place) && model.hasImportance ? type : undefined;

export const early =
  (type: string): Upgrade =>
  (place) =>
    inFirst(8, place) ? type : undefined;
export const inTheMiddle =
  (type: string): Upgrade =>
  (place) =>
    inFirst(8, place) || inLastEighth(place) ? undefined : type;
export const withEightExperts =
  (type: string, otherwise?: string): Upgrade =>
  (_, model) =>
    model.experts === 8 ? type : otherwise;
