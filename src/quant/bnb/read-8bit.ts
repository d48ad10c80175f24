// bitsandbytes' int8. SCB has each row's largest magnitude.

import { mapInBatches, readRange } from '../../io/source.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { asConv1d, conv1dTest } from '../shared/conv1d.js';
import type { Scaled } from '../shared/scaled-layout.js';
import type { Grouping } from '../shared/scheme.js';
import { modelFloatType, notDecoded, Subtensors, stackOf } from '../shared/subtensors.js';

const LARGEST_CODE = 127;

/** Early versions saved the tiles of one kind of GPU, under a number other than 0. */
async function checkRowOrder(subtensors: Subtensors): Promise<void> {
  if (!subtensors.has('weight_format')) return;
  const { source, offset, name } = subtensors.check(subtensors.take('weight_format'), ['U8'], []);
  const [format] = await readRange(source, offset, 1);
  if (format !== 0) throw notDecoded(`${name} is ${format}, and of bitsandbytes int8 only format 0, rows, is decoded`);
}

async function weightOf(subtensors: Subtensors, floatType: string): Promise<Weight> {
  const { rows, columns } = stackOf(subtensors.codes.shape);
  const codes = subtensors.check(subtensors.codes, ['I8'], [rows, columns]);
  const scales = subtensors.check(subtensors.take('SCB'), ['F32'], [rows]);
  await checkRowOrder(subtensors);
  const packing: Scaled = {
    kind: 'scaled',
    operands: { codes: valuesOfWeight(codes), scales: valuesOfWeight(scales) },
    label: subtensors.label,
    matrices: 1,
    rows,
    columns,
    tile: { rows: 1, columns },
    bits: 8,
    levels: 'INTEGER',
    codeLayout: 'signed',
    factor: 1 / LARGEST_CODE,
  };
  return subtensors.weight('BNB_INT8', floatType, [rows, columns], packing);
}

export async function groupBnb8(stored: ReadonlyMap<string, Weight>, config: Config): Promise<Grouping> {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'I8' && /(^|\.)weight$/.test(name));
  const weights = await mapInBatches(all, async (codes) =>
    weightOf(new Subtensors(stored, codes.name, codes), modelFloatType(config)),
  );
  const isConv1d = conv1dTest(config);
  return { weights: weights.map((weight) => (isConv1d(weight.name) ? asConv1d(weight) : weight)) };
}
