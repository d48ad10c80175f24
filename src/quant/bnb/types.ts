import { packedType } from '../shared/packed-types.js';
import type { CodebookName } from './codebooks.js';

export interface BnbScheme {
  readonly book: CodebookName;
  /** Whether the absmax values are quantized too: double quantization. */
  readonly isNested: boolean;
}

export interface BnbType extends BnbScheme {
  readonly floatType: string;
}

export const BNB_TYPES_HELP = 'bnb-fp4, bnb-nf4';

/** Reads `bnb-fp4` or `bnb-nf4`. */
export function parseCodebook(type: string): CodebookName | undefined {
  return /^bnb-(fp4|nf4)$/i.exec(type)?.[1]?.toUpperCase() as CodebookName | undefined;
}

export function codebookType(book: CodebookName): string {
  return `bnb-${book.toLowerCase()}`;
}

/** As in `BNB_NF4_DQ_BF16`. */
export function bnbName({ book, isNested, floatType }: BnbType): string {
  return packedType(isNested ? `BNB_${book}_DQ` : `BNB_${book}`, floatType);
}

export function bnbTypeOf(dtype: string): BnbType | undefined {
  const [, book, nested, floatType] = /^BNB_(FP4|NF4)(_DQ)?_(\w+)$/.exec(dtype) ?? [];
  return floatType === undefined
    ? undefined
    : { book: book as CodebookName, isNested: nested !== undefined, floatType };
}

/** Ends the name of the tensor that holds a weight's settings as JSON. */
export function stateSuffix(book: CodebookName): string {
  return `.quant_state.bitsandbytes__${book.toLowerCase()}`;
}
