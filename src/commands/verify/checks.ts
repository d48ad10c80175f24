import { findingOf, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import type { JobOptions, WarningLog } from '../../run/job.js';
import {
  findRecordFile,
  isOfFolder,
  type OutputRecord,
  type RecordedFile,
  readRecord,
  type Target,
} from '../../run/read-receipt.js';
import { counted } from '../../text/phrases.js';
import type { Survey } from './files.js';
import { compareFiles, unlistedFindings } from './hashes.js';
import { readBack } from './read-back.js';
import { checkTensors } from './tensors.js';
import { checkValues, planScan } from './values.js';

export type CheckName = 'files' | 'config' | 'tensors' | 'tokenizer' | 'values' | 'hashes' | 'source';

export type Outcomes<Name extends CheckName> = Record<Name, Outcome>;

export async function checkStructure(
  target: Target,
  survey: Survey,
  { signal }: JobOptions,
  warnings: WarningLog,
): Promise<Outcomes<'config' | 'tensors' | 'tokenizer'>> {
  const tensors = checkTensors(survey, warnings);
  const subject = { ...target, checkpoint: survey.checkpoint, model: tensors.model };
  const { config, tokenizer } = await survey.examiner.checkSideData(subject, signal);
  return { config, tensors, tokenizer };
}

/** Of a folder's record, only what a named file brings with it. */
function filesInScope({ file }: Target, { names }: Survey, record: OutputRecord): readonly RecordedFile[] {
  if (file === undefined || !isOfFolder(record)) return record.files;
  const own = new Set([file, ...names]);
  return record.files.filter(({ name }) => own.has(name));
}

/** Gives the outcome of the hashes instead, where there is nothing to compare with. */
export async function recordOf(target: Target, survey: Survey): Promise<OutputRecord | Outcome> {
  const source = await findRecordFile(target, survey.names[0]);
  if (!source) return skipped('there is no receipt or cast manifest');
  try {
    const record = await readRecord(source);
    return filesInScope(target, survey, record).length > 0 ? record : skipped(`${source.name} does not list this file`);
  } catch (error) {
    return { detail: `${source.name} cannot be read`, findings: [findingOf(error, { file: source.name })] };
  }
}

/** One pass serves both. */
export async function checkContents(
  target: Target,
  survey: Survey,
  record: OutputRecord | Outcome,
  options: JobOptions,
  warnings: WarningLog,
): Promise<Outcomes<'values' | 'hashes'>> {
  const { folder, file } = target;
  const scan = planScan(survey.files, survey.checkpoint);
  const files = 'files' in record ? filesInScope(target, survey, record) : [];
  const { hashed, findings } = await compareFiles(folder, files, 'files' in record ? record.name : '');
  const sources = [...new Set([...scan.scanned.keys(), ...hashed.keys()])];
  const read = await readBack(
    sources.map((source) => ({ source, scanned: scan.scanned.get(source) ?? [], hashed: hashed.get(source) })),
    options,
  );
  const values = await checkValues(scan, read, options, warnings);
  if (!('files' in record)) return { values, hashes: record };

  const present = file === undefined && isOfFolder(record) ? [...(folder.names ?? []), ...survey.names] : [];
  const sizedOnly = files.filter(({ sha256 }) => sha256 === undefined).length;
  const rest = sizedOnly > 0 ? `, which has no hash of ${counted(sizedOnly, 'side file')}` : '';
  const detail = `SHA-256 of ${counted(hashed.size, 'file')}, by ${record.name}${rest}`;
  return {
    values,
    hashes: { detail, findings: [...findings(read.digests), ...unlistedFindings(folder, present, record)] },
  };
}
