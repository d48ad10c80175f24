// NaN and infinite numbers. Tensors are scanned as they are stored, so scales are too, whatever method they belong to.

import type { Checkpoint, WeightFile } from '../../checkpoint/checkpoint.js';
import { nonFiniteWarning } from '../../engine/findings.js';
import { placementOf } from '../../engine/placement.js';
import { type Finding, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import type { Source } from '../../io/source.js';
import type { JobOptions, WarningLog } from '../../run/job.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor, Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { counted, describeTensors } from '../../text/phrases.js';
import { measureWeights } from '../shared/statistics.js';
import { canBeNonFinite, type NonFinite } from './non-finite.js';
import type { ReadBack, ScannedTensor } from './read-back.js';

/** Attention masks, and the bounds of clipping and of observers. */
const MAY_BE_INFINITE = /(^|[._])(mask|masked_bias|(input|output)_(min|max)|(min|max)_val)$|\.(attn|attention)\.bias$/;
const BYTE_SCALES = /[._]scales$|\.weight_scale(_inv)?$/;

interface Scan {
  readonly scanned: ReadonlyMap<Source, readonly (ScannedTensor & { readonly name: string })[]>;
  /** PyTorch views that leave out some of their storage, and have to be gathered. */
  readonly gathered: readonly Weight[];
  readonly unchecked: readonly StoredTensor[];
  /** How many can hold nothing but finite numbers. */
  readonly codes: number;
}

/** The float type of scales that are stored as U8, where the config tells it. */
function byteScaleType(checkpoint: Checkpoint | undefined): string | undefined {
  if (!(checkpoint?.config instanceof Config)) return undefined;
  const { quantization, quantization_config } = textConfig(checkpoint.config).values;
  const text = JSON.stringify([quantization, quantization_config]);
  // Where both occur, E8M0's one NaN is one in E4M3 too.
  if (/mxfp[48]/i.test(text)) return 'F8_E8M0';
  return /nvfp4/i.test(text) ? 'F8_E4M3' : undefined;
}

/** True if it fills the bytes at its place, in whatever order. */
function isDense({ shape, strides }: StoredTensor): boolean {
  const axes = (strides ?? []).map((stride, axis) => ({ stride, size: shape[axis] ?? 1 }));
  const steps = axes.filter(({ size }) => size > 1).sort((a, b) => a.stride - b.stride);
  return steps.every(({ stride }, axis) => stride === valueCount(steps.slice(0, axis).map(({ size }) => size)));
}

export function planScan(files: readonly WeightFile[], checkpoint: Checkpoint | undefined): Scan {
  const names = new Set(files.flatMap(({ tensors }) => tensors.map(({ name }) => name)));
  const scaleType = byteScaleType(checkpoint);
  const scanned = new Map<Source, (ScannedTensor & { name: string })[]>();
  const gathered: Weight[] = [];
  const unchecked: StoredTensor[] = [];
  let codes = 0;
  for (const { source, tensors } of files) {
    const own: (ScannedTensor & { name: string })[] = [];
    for (const tensor of tensors) {
      const { name } = tensor;
      const dtype = tensor.dtype === 'U8' && BYTE_SCALES.test(name) ? scaleType : tensor.dtype;
      if (dtype === undefined) unchecked.push(tensor);
      // bitsandbytes may store its codes as floats.
      else if (!canBeNonFinite(dtype) || names.has(`${name}.absmax`)) codes++;
      else if (isDense(tensor)) own.push({ name, dtype, ...placementOf(tensor) });
      else if (encodingOf(dtype).encodes) gathered.push({ ...tensor, source });
      else unchecked.push(tensor);
    }
    scanned.set(source, own);
  }
  return { scanned, gathered, unchecked, codes };
}

async function countGathered({ gathered }: Scan, options: JobOptions): Promise<Map<string, NonFinite>> {
  if (gathered.length === 0) return new Map();
  return measureWeights(gathered, new Map(gathered.map(({ source }) => [source.name, source])), options);
}

export async function checkValues(
  scan: Scan,
  { nonFinite }: ReadBack,
  options: JobOptions,
  warnings: WarningLog,
): Promise<Outcome> {
  if (scan.scanned.size === 0) return skipped('no weight file could be read');
  const ofGathered = await countGathered(scan, options);
  const counts = [
    ...[...scan.scanned].flatMap(([source, tensors]) =>
      tensors.map((tensor) => ({ source, name: tensor.name, found: nonFinite.get(tensor) })),
    ),
    ...scan.gathered.map(({ source, name }) => ({ source, name, found: ofGathered.get(name) })),
  ];
  const findings: Finding[] = [];
  const excused: { name: string }[] = [];
  for (const { source, name, found } of counts) {
    if (!found || found.nan + found.infinite === 0) continue;
    if (found.nan === 0 && MAY_BE_INFINITE.test(name)) excused.push({ name });
    else {
      const { code, message } = nonFiniteWarning(`${name} in ${source.location}`, { ...found, largest: 0 });
      findings.push({ code, message: `${message} Download or export it again.`, file: source.name, tensor: name });
    }
  }
  if (scan.unchecked.length > 0) {
    const message = `NaN was not looked for in ${describeTensors(scan.unchecked)}: scales of an unknown type, or views with gaps.`;
    warnings.add([{ code: 'not-measured', message }]);
  }
  const notes = [
    `${counted(counts.length, 'tensor')} scanned for NaN and infinities`,
    scan.codes > 0 && `${counted(scan.codes, 'tensor')} of integers or codes can hold neither`,
    excused.length > 0 && `${counted(excused.length, 'mask')} or bounds may be infinite`,
    scan.unchecked.length > 0 && `${counted(scan.unchecked.length, 'tensor')} not scanned`,
  ];
  return { detail: notes.filter(Boolean).join('; '), findings };
}
