// Checks a model's contents in one pass: for NaN and infinite numbers, and against its receipt or manifest.
// Tensors are scanned as they are stored, so scales are too, whatever method they belong to.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { isHidden, isWeightFileName } from '../../checkpoint/choose-files.js';
import { nonFiniteWarning } from '../../engine/findings.js';
import { placementOf } from '../../engine/store.js';
import { type Finding, missingFile, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import { stemOf } from '../../io/output/destination.js';
import { type Folder, mapInBatches, type Source } from '../../io/source.js';
import { checksumText, type Digests, type PieceTable, pieceTable } from '../../run/hash-worker.js';
import type { Job } from '../../run/job.js';
import { isOfFolder, type OutputRecord, type RecordedFile } from '../../run/read-receipt.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor, Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { counted, describeTensors, groupDigits } from '../../text/phrases.js';
import { measureWeights } from '../shared/statistics.js';
import { type ReadBack, readBack, type ScannedTensor } from './read-back.js';
import type { Survey } from './structure.js';

/** Attention masks, and the bounds of clipping and of observers. */
const MAY_BE_INFINITE = /(^|[._])(mask|masked_bias|(input|output)_(min|max)|(min|max)_val)$|\.(attn|attention)\.bias$/;
const BYTE_SCALES = /[._]scales$|\.weight_scale(_inv)?$/;

type Contents = Record<'values' | 'hashes', Outcome>;

/** The float type of scales that are stored as U8, where the config tells it. */
function byteScaleType(checkpoint: Checkpoint | undefined): string | undefined {
  if (!(checkpoint?.config instanceof Config)) return undefined;
  const { quantization, quantization_config } = textConfig(checkpoint.config).values;
  const text = JSON.stringify([quantization, quantization_config]);
  // Where both occur, E8M0's one NaN is one in E4M3 too.
  if (/mxfp[48]/i.test(text)) return 'F8_E8M0';
  return /nvfp4/i.test(text) ? 'F8_E4M3' : undefined;
}

/** False for integers, and for the floats of 4 and 6 bits, whose every code is finite. */
function canBeNonFinite(dtype: string): boolean {
  return encodingOf(dtype).decodes || dtype === 'C64' || dtype.startsWith('F8_');
}

/** True if it fills the bytes at its place, in whatever order. */
function isDense({ shape, strides }: StoredTensor): boolean {
  const axes = (strides ?? []).map((stride, axis) => ({ stride, size: shape[axis] ?? 1 }));
  const steps = axes.filter(({ size }) => size > 1).sort((a, b) => a.stride - b.stride);
  return steps.every(({ stride }, axis) => stride === valueCount(steps.slice(0, axis).map(({ size }) => size)));
}

interface Scan {
  readonly scanned: Map<Source, ScannedTensor[]>;
  /** PyTorch views that leave out some of their storage, and have to be gathered. */
  readonly gathered: Weight[];
  readonly unchecked: StoredTensor[];
  /** How many can hold nothing but finite numbers. */
  codes: number;
}

function planScan({ files, checkpoint }: Survey): Scan {
  const isAbsmax = ({ name }: StoredTensor): boolean => name.endsWith('.absmax');
  const absmaxNames = new Set(files.flatMap(({ tensors }) => tensors.filter(isAbsmax).map(({ name }) => name)));
  const scaleType = byteScaleType(checkpoint);
  const scan: Scan = { scanned: new Map(), gathered: [], unchecked: [], codes: 0 };
  for (const { source, tensors } of files) {
    const own: ScannedTensor[] = [];
    for (const tensor of tensors) {
      const { name } = tensor;
      const dtype = tensor.dtype === 'U8' && BYTE_SCALES.test(name) ? scaleType : tensor.dtype;
      if (dtype === undefined) scan.unchecked.push(tensor);
      // bitsandbytes may store its codes as floats.
      else if (!canBeNonFinite(dtype) || absmaxNames.has(`${name}.absmax`)) scan.codes++;
      else if (isDense(tensor)) own.push({ name, dtype, ...placementOf(tensor) });
      else if (encodingOf(dtype).encodes) scan.gathered.push({ ...tensor, source });
      else scan.unchecked.push(tensor);
    }
    scan.scanned.set(source, own);
  }
  return scan;
}

async function checkValues(scan: Scan, { nonFinite }: ReadBack, { options, warnings }: Job): Promise<Outcome> {
  if (scan.scanned.size === 0) return skipped('no weight file could be read');
  const sources = new Map(scan.gathered.map(({ source }) => [source.name, source]));
  const ofGathered = sources.size > 0 ? await measureWeights(scan.gathered, sources, options) : undefined;
  const counts = [
    ...[...scan.scanned].flatMap(([source, tensors]) =>
      tensors.map((tensor) => ({ source, name: tensor.name, found: nonFinite.get(tensor) })),
    ),
    ...scan.gathered.map(({ source, name }) => ({ source, name, found: ofGathered?.get(name) })),
  ];
  const findings: Finding[] = [];
  let excused = 0;
  for (const { source, name, found } of counts) {
    if (!found || found.nan + found.infinite === 0) continue;
    if (found.nan === 0 && MAY_BE_INFINITE.test(name)) excused++;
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
    excused > 0 && `${counted(excused, 'mask')} or bounds may be infinite`,
    scan.unchecked.length > 0 && `${counted(scan.unchecked.length, 'tensor')} not scanned`,
  ];
  return { detail: notes.filter(Boolean).join('; '), findings };
}

interface Comparison {
  /** The files to hash, each with its tensors. One of another size is not read. */
  readonly hashed: ReadonlyMap<Source, PieceTable>;
  findings(digests: ReadonlyMap<Source, Digests>): Finding[];
}

const REMEDY = 'Unless it was changed on purpose, download or copy it again.';

function fileFindings({ location, size }: Source, file: RecordedFile, recordName: string, found?: Digests): Finding[] {
  const { name, tensors, bytes = size } = file;
  if (size !== bytes) {
    const sizes = `${groupDigits(size)} bytes, where ${recordName} records ${groupDigits(bytes)}`;
    return [{ code: 'size-mismatch', message: `${location} has ${sizes}. ${REMEDY}`, file: name }];
  }
  if (!found || file.sha256 === undefined) return [];
  const about = (subject: string, tensor?: string): Finding => ({
    code: 'hash-mismatch',
    message: `${subject} is not as ${recordName} records it. ${REMEDY}`,
    file: name,
    tensor,
  });
  const damaged = tensors.filter(({ xxh64 }, index) => xxh64 !== checksumText(found, index));
  if (damaged.length > 0) return damaged.map((tensor) => about(`Tensor ${tensor.name} in ${location}`, tensor.name));
  if (found.sha256 === file.sha256) return [];
  return [about(tensors.length > 0 ? `The header or the padding of ${location}, whose tensors are whole,` : location)];
}

export async function compareFiles(
  folder: Folder,
  files: readonly RecordedFile[],
  recordName: string,
): Promise<Comparison> {
  const sources = await mapInBatches(files, ({ name }) => folder.open(name));
  const hashed = new Map<Source, PieceTable>();
  for (const [index, { bytes, sha256, tensors }] of files.entries()) {
    const source = sources[index];
    if (source && sha256 !== undefined && source.size === bytes) hashed.set(source, pieceTable(tensors));
  }
  const findings: Comparison['findings'] = (digests) =>
    files.flatMap((file, index) => {
      const source = sources[index];
      return source ? fileFindings(source, file, recordName, digests.get(source)) : [missingFile(folder, file.name)];
    });
  return { hashed, findings };
}

/** A loader may take such a file instead of the recorded ones. */
function unlistedFindings({ folder, file, names }: Survey, record: OutputRecord): Finding[] {
  if (file !== undefined || !isOfFolder(record)) return [];
  const present = new Set([...(folder.names ?? []), ...names]);
  const listed = new Set(record.files.map(({ name }) => name));
  const unlisted = [...present].filter((name) => isWeightFileName(name) && !isHidden(name) && !listed.has(name));
  return unlisted.map((name) => ({
    code: 'unlisted-file',
    message: `${folder.location} has the weight file ${name}, which ${record.name} does not list. Move it away.`,
    file: name,
  }));
}

/** Of a record that is its folder's or its model's, only what a named file brings with it. */
export function filesInScope({ file, names }: Survey, record: OutputRecord): readonly RecordedFile[] {
  if (file === undefined || stemOf(record.name) === stemOf(file)) return record.files;
  const own = new Set([file, ...names]);
  return record.files.filter(({ name }) => own.has(name));
}

/** `record` is the outcome of the hashes instead, where there is nothing to compare with. */
export async function checkContents(survey: Survey, record: OutputRecord | Outcome, job: Job): Promise<Contents> {
  const scan = planScan(survey);
  const files = 'files' in record ? filesInScope(survey, record) : [];
  const { hashed, findings } = await compareFiles(survey.folder, files, 'files' in record ? record.name : '');
  const { scanned } = scan;
  const sources = [...new Set([...scanned.keys(), ...hashed.keys()])];
  const readingOf = (source: Source) => ({ source, scanned: scanned.get(source) ?? [], hashed: hashed.get(source) });
  const read = await readBack(sources.map(readingOf), job.options);
  const values = await checkValues(scan, read, job);
  if (!('files' in record)) return { values, hashes: record };

  const sizedOnly = files.filter(({ sha256 }) => sha256 === undefined).length;
  const rest = sizedOnly > 0 ? `, which has no hash of ${counted(sizedOnly, 'side file')}` : '';
  const detail = `SHA-256 of ${counted(hashed.size, 'file')}, by ${record.name}${rest}`;

  return { values, hashes: { detail, findings: [...findings(read.digests), ...unlistedFindings(survey, record)] } };
}
