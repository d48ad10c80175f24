// bitsandbytes' int8. SCB has each row's largest magnitude.

import type { Scaled } from '../../encodings/packings/scaled-layout.js';
import { mapInBatches } from '../../io/batches.js';
import { readRange } from '../../io/source.js';
import type { Config } from '../../models/config.js';
import type { Weight } from '../checkpoint.js';
import { valuesOfWeight } from '../weight-values.js';
import { asConv1d, conv1dTest } from './conv1d.js';
import type { Grouping } from './method.js';
import { modelFloatType, notDecoded, Parts, stackOf } from './parts.js';

const LARGEST_CODE = 127;

/** Early versions saved the tiles of one kind of GPU, under a number other than 0. */
async function checkRowOrder(parts: Parts): Promise<void> {
  if (!parts.has('weight_format')) return;
  const { source, offset, name } = parts.check(parts.take('weight_format'), ['U8'], []);
  const [format] = await readRange(source, offset, 1);
  if (format !== 0) throw notDecoded(`${name} is ${format}, and of bitsandbytes int8 only format 0, rows, is decoded`);
}

async function weightOf(parts: Parts, floatType: string): Promise<Weight> {
  const { rows, columns } = stackOf(parts.codes.shape);
  const codes = parts.check(parts.codes, ['I8'], [rows, columns]);
  const scales = parts.check(parts.take('SCB'), ['F32'], [rows]);
  await checkRowOrder(parts);
  const packing: Scaled = {
    kind: 'scaled',
    operands: { codes: valuesOfWeight(codes), scales: valuesOfWeight(scales) },
    label: parts.label,
    matrices: 1,
    rows,
    columns,
    tile: { rows: 1, columns },
    bits: 8,
    levels: 'INTEGER',
    codeLayout: 'signed',
    factor: 1 / LARGEST_CODE,
  };
  return parts.weight('BNB_INT8', floatType, [rows, columns], packing);
}

export async function groupBnb8(stored: ReadonlyMap<string, Weight>, config: Config): Promise<Grouping> {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'I8' && /(^|\.)weight$/.test(name));
  const weights = await mapInBatches(all, async (codes) =>
    weightOf(new Parts(stored, codes.name, codes), modelFloatType(config)),
  );
  const isConv1d = conv1dTest(config);
  return { weights: weights.map((weight) => (isConv1d(weight.name) ? asConv1d(weight) : weight)) };
}
