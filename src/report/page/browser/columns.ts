import { formatBytes, formatPercent, formatShape } from '../../../text/phrases.js';
import type { PlacedTensor } from '../data.js';

export interface TensorColumn {
  readonly title: string;
  /** Its class in the style sheet. */
  readonly kind: string;
  /** Empty where the tensor has no such value. */
  readonly text: (tensor: PlacedTensor) => string;
  /** What it is sorted by, if not by its text. */
  readonly number?: (tensor: PlacedTensor) => number | undefined;
}

const bitsOf = ({ bytes, parameters }: PlacedTensor): number | undefined =>
  bytes === undefined || parameters === 0 ? undefined : (8 * bytes) / parameters;

export const TENSOR_COLUMNS: readonly TensorColumn[] = [
  { title: 'Tensor', kind: 'name', text: ({ name }) => name },
  { title: 'Type', kind: 'type', text: ({ type }) => type },
  { title: 'Shape', kind: 'shape', text: ({ shape }) => formatShape(shape), number: ({ parameters }) => parameters },
  { title: 'Bits', kind: 'number', text: (tensor) => bitsOf(tensor)?.toFixed(2) ?? '', number: bitsOf },
  {
    title: 'Size',
    kind: 'number',
    text: ({ bytes }) => (bytes === undefined ? '' : formatBytes(bytes)),
    number: ({ bytes }) => bytes,
  },
  {
    title: 'Error',
    kind: 'number',
    text: ({ error }) => (error === undefined ? '' : formatPercent(error)),
    number: ({ error }) => error,
  },
  { title: 'Note', kind: 'note', text: ({ note = '', isFault }) => (isFault ? `! ${note}` : note) },
];
