// What a page holds as JSON for its script. It has lists only, so no name from a checkpoint is ever a key.
import type { Share } from '../../run/summary.js';

export interface PageTensor {
  readonly name: string;
  readonly type: string;
  readonly shape: readonly number[];
  readonly parameters: number;
  /** Absent for a weight that the model shown lacks. */
  readonly bytes?: number;
  /** Relative. Absent where none is known. */
  readonly error?: number;
  readonly note?: string;
  readonly isFault?: boolean;
}

export interface PlacedTensor extends PageTensor {
  /** Its row in the heat maps, without white space. */
  readonly role: string;
  readonly layer?: number;
}

export interface HeatCell {
  readonly value?: number;
  readonly isFault: boolean;
  readonly tensors: number;
  readonly types: string;
}

export interface HeatRow {
  readonly role: string;
  readonly isLayered: boolean;
  /** One for each of the map's layers, null where it has no such tensor. A row outside the layers has one. */
  readonly cells: readonly (HeatCell | null)[];
}

export interface HeatMap {
  readonly unit: 'bits' | 'error';
  readonly title: string;
  readonly caption: string;
  readonly layers: readonly number[];
  readonly rows: readonly HeatRow[];
}

export interface CurvePoint {
  readonly bytes: number;
  readonly error: number;
}

export interface CurveMark extends CurvePoint {
  readonly name: string;
}

export interface Curve {
  readonly caption: string;
  readonly errorTitle: string;
  /** Each is drawn as a square, with its name. */
  readonly marks: readonly CurveMark[];
  readonly marksTitle: string;
  /** For `fit`: the best models by rising size, and the one within the budget. */
  readonly best?: { readonly points: readonly CurvePoint[]; readonly chosen: CurveMark };
}

/** The first cell of a row names it. */
export interface PageTable {
  readonly title: string;
  readonly caption?: string;
  readonly columns: readonly { readonly title: string; readonly kind: 'text' | 'number' | 'code' }[];
  readonly rows: readonly (readonly string[])[];
}

export interface Sizes {
  readonly title: string;
  readonly shares: readonly Share[];
}

export interface PageData {
  readonly command: string;
  readonly title: string;
  readonly facts: readonly (readonly [label: string, value: string])[];
  readonly tables?: readonly PageTable[];
  readonly curve?: Curve;
  readonly heatMaps: readonly HeatMap[];
  readonly sizes: readonly Sizes[];
  readonly tensors: readonly PlacedTensor[];
}
