// Finds the tensors of one quantized weight, and checks them against what its method expects.
import { WeightsmithError } from '../../errors.js';
import { packedType, valueCount } from '../../tensor/encoding.js';
import { gather } from '../../tensor/gathered.js';
import type { Packing } from '../../tensor/values.js';
import { packedWeight, valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { type Scaled, stackSizes } from './scaled.js';
import type { StoredTensors } from './scheme.js';

/** Whole rows are decoded at once. */
const LONGEST_SIDE = 2 ** 20;

export const described = ({ dtype, shape }: Weight): string => `${dtype} ${formatShape(shape)}`;

/** `found` completes "It cannot be dequantized: …". */
export const notDecoded = (found: string): WeightsmithError => new WeightsmithError('unsupported', found);

export const QUANTIZE_AGAIN = 'Download or quantize the model again.';

const withoutOnes = (shape: readonly number[]): string => shape.filter((size) => size !== 1).join();

type ScaledLayout = Omit<Scaled, 'kind' | 'operands' | 'label' | 'matrices' | 'rows' | 'columns'>;

export class Subtensors {
  /** Of the weight. */
  readonly name: string;
  readonly module: string;
  readonly codes: Weight;
  readonly #stored: StoredTensors;
  readonly #stem: string;
  readonly #taken: Weight[] = [];

  /** Subtensors are found by what follows the module's name and its dot, or else the whole of the weight's name. */
  constructor(stored: StoredTensors, codes: Weight, name = codes.name) {
    this.name = name;
    this.module = name.replace(/\.?weight$/, '');
    this.codes = codes;
    this.#stored = stored;
    this.#stem = name.replace(/weight$/, '');
    if (codes.name !== name && stored.has(name)) throw this.fault(`is stored both as it is and as ${codes.name}`);
    if (codes.shape.length < 2 || valueCount(codes.shape) === 0) throw this.misfit(codes, 'a matrix');
    if (codes.shape.some((size) => size > LONGEST_SIDE)) {
      throw notDecoded(`${codes.name} is ${described(codes)}, and no side above ${LONGEST_SIDE} is decoded`);
    }
  }

  get label(): string {
    return `${this.codes.source.location}: the quantized weight ${this.name}`;
  }

  fault(found: string, remedy = QUANTIZE_AGAIN): WeightsmithError {
    return new WeightsmithError('bad-quantization', `${this.label} ${found}. ${remedy}`);
  }

  misfit(subtensor: Weight, expected: string): WeightsmithError {
    const found = `has ${subtensor.name} of ${described(subtensor)}; expected ${expected}`;
    return this.fault(found, 'Check that the quantization settings in the config belong to these weights.');
  }

  has(suffix: string): boolean {
    return this.#stored.has(this.#stem + suffix);
  }

  /** Makes it one of the weight's subtensors. */
  take(suffix: string): Weight {
    const subtensor = this.#stored.get(this.#stem + suffix);
    if (!subtensor) throw this.fault(`lacks ${this.#stem}${suffix}`);
    if (!this.#taken.includes(subtensor)) this.#taken.push(subtensor);
    return subtensor;
  }

  /** Axes of one do not count, since writers differ in them. `basis` says what gives this shape. */
  check(subtensor: Weight, dtypes: readonly string[], shape: readonly number[], basis?: string): Weight {
    if (dtypes.includes(subtensor.dtype) && withoutOnes(subtensor.shape) === withoutOnes(shape)) return subtensor;
    const types = dtypes.includes(subtensor.dtype) ? subtensor.dtype : dtypes.join(' or ');
    throw this.misfit(subtensor, `${types} ${formatShape(shape)}${basis === undefined ? '' : ` for ${basis}`}`);
  }

  /** The packing of whole stored tensors whose values are level × scale. */
  scaled(tensors: Readonly<Record<string, Weight>>, shape: readonly number[], layout: ScaledLayout): Scaled {
    const entries = Object.entries(tensors).map(([role, tensor]) => [role, valuesOfWeight(tensor)]);
    return {
      kind: 'scaled',
      operands: Object.fromEntries(entries),
      label: this.label,
      ...stackSizes(shape),
      ...layout,
    };
  }

  /** The weight, made of the codes and all that was taken. */
  weight(stem: string, floatType: string, shape: readonly number[], packing: Packing): Weight {
    const dtype = packedType(stem, floatType);
    return packedWeight({ name: this.name, dtype, shape }, [this.codes, ...this.#taken], packing);
  }
}

/** The weights whose codes are in a tensor that ends in `suffix`, in place of `weight`. */
export function subtensorsByCodes(stored: StoredTensors, suffix: string): Subtensors[] {
  return [...stored.values()]
    .filter(({ name }) => name === suffix || name.endsWith(`.${suffix}`))
    .map((codes) => new Subtensors(stored, codes, `${codes.name.slice(0, -suffix.length)}weight`));
}

/** Quantizers store a Conv1D as a linear layer. This gives such a packed weight, loaded as F32, its own layout back. */
export function asConv1d(linear: Weight): Weight {
  const [outputs = 1, inputs = 1] = linear.shape;
  const shape = [inputs, outputs];
  const [extent] = gather(valuesOfWeight(linear), { shape, strides: [1, inputs], start: 0 }).extents;
  const subtensors = linear.subtensors as [Weight, ...Weight[]];
  return packedWeight({ ...linear, shape }, subtensors, extent?.packed?.packing as Packing);
}
