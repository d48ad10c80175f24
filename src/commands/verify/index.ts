// `verify`: checks a model's files, settings, tensors, tokenizer, values and hashes, and on request its source.

import { originOf } from '../../checkpoint/checkpoint.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { type Finding, findingOf, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import { groupBy } from '../../group-by.js';
import { openLocation } from '../../io/location.js';
import { checkJobOptions, type JobOptions, WarningLog } from '../../run/job.js';
import {
  findRecordFile,
  isOfFolder,
  type OutputRecord,
  type RecordedFile,
  readRecord,
  type Target,
  targetOf,
} from '../../run/read-receipt.js';
import { counted } from '../../text/phrases.js';
import type { WritingCommands } from '../shared/command.js';
import { type Survey, surveyFiles } from './files.js';
import { compareFiles, unlistedFindings } from './hashes.js';
import { VERIFY_OPTIONS, type VerifyOptions } from './options.js';
import { readBack } from './read-back.js';
import type { Replay } from './replay/index.js';
import { checkTensors } from './tensors.js';
import { checkValues, planScan } from './values.js';

type CheckName = 'files' | 'config' | 'tensors' | 'tokenizer' | 'values' | 'hashes' | 'source';

export interface Verification {
  readonly model: string;
  /** True if there is no finding. Checks may have been skipped. */
  readonly ok: boolean;
  readonly checks: readonly {
    readonly name: CheckName;
    readonly status: 'passed' | 'failed' | 'skipped';
    /** For people: what was checked, or why nothing was. */
    readonly detail: string;
  }[];
  readonly findings: readonly (Finding & { readonly check: CheckName })[];
  readonly warnings: readonly Warning[];
}

type Outcomes<Name extends CheckName> = Record<Name, Outcome>;

async function checkStructure(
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
async function recordOf(target: Target, survey: Survey): Promise<OutputRecord | Outcome> {
  const source = await findRecordFile(target, survey.names[0]);
  if (!source) return skipped('there is no receipt or cast manifest');
  try {
    const record = await readRecord(source);
    return filesInScope(target, survey, record).length > 0 ? record : skipped(`${source.name} does not list this file`);
  } catch (error) {
    return { detail: `${source.name} cannot be read`, findings: [findingOf(error, { file: source.name })] };
  }
}

/** One pass over the files serves both checks. */
async function checkContents(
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

function verificationOf(model: string, outcomes: Outcomes<CheckName>, warnings: WarningLog): Verification {
  const entries = Object.entries(outcomes) as [CheckName, Outcome][];
  const checks = entries.map(([name, { detail, findings, isSkipped }]) => {
    const status = isSkipped ? 'skipped' : 'passed';
    return { name, status: findings.length > 0 ? 'failed' : status, detail } as const;
  });
  const all = entries.flatMap(([check, outcome]) => outcome.findings.map((finding) => ({ check, ...finding })));
  // Two checks may see one fault, such as a missing file.
  const findings = [...groupBy(all, ({ message }) => message).values()].map(([first]) => first);
  return { model, ok: findings.length === 0, checks, findings, warnings: warnings.all };
}

/** `commands` are those whose receipts can be replayed. */
export async function verifyWith(
  commands: WritingCommands,
  path: string,
  options: VerifyOptions,
): Promise<Verification> {
  checkJobOptions(options, VERIFY_OPTIONS);
  const { source, inputs = [], signal, onProgress, threads, memory } = options;
  const running: JobOptions = { signal, onProgress, threads, memory };
  if (source === undefined && inputs.length > 0) throw new WeightsmithError('usage', '--input needs --source.');
  throwIfAborted(signal);
  const warnings = new WarningLog(options.onWarning);
  const target = targetOf(await openLocation(path, { signal, warn: (warning) => warnings.add([warning]) }));
  const { folder, file } = target;
  try {
    const survey = await surveyFiles(target, async () => (await findRecordFile(target)) !== undefined);
    const { checkpoint: output } = survey;
    warnings.add(output?.warnings ?? []);
    const record = await recordOf(target, survey);
    let replay: Replay = async () => skipped(source === undefined ? 'no --source was given' : 'the receipt is damaged');
    if (source !== undefined && 'files' in record) {
      const { prepareReplay } = await import('./replay/index.js');
      replay = await prepareReplay({
        target: path,
        source,
        inputs,
        record,
        folder,
        output,
        options: running,
        warnings,
        commands,
      });
    } else if (source !== undefined && 'isSkipped' in record) {
      const remedy = '`weightsmith diff` compares two models without one.';
      throw new WeightsmithError(
        'not-found',
        `--source needs a receipt or a cast manifest, and ${path} has none. ${remedy}`,
      );
    }
    const outcomes = {
      files: survey,
      ...(await checkStructure(target, survey, running, warnings)),
      ...(await checkContents(target, survey, record, running, warnings)),
      source: await replay(),
    };
    return verificationOf(originOf({ folder, namedFile: file }), outcomes, warnings);
  } finally {
    await folder.close();
  }
}
