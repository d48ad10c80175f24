import { originOf } from '../../checkpoint/checkpoint.js';
import { readBack } from '../../engine/read-back.js';
import { checkLimits } from '../../engine/resources.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { openLocation } from '../../io/location.js';
import { counted } from '../../text/phrases.js';
import { type JobOptions, WarningLog } from '../job.js';
import { type Survey, surveyFiles } from './files.js';
import { findRecordFile, isOfFolder, readRecord, type Target, targetOf } from './find-record.js';
import { compareFiles, unlistedFindings } from './hashes.js';
import { type Finding, findingOf, type Outcome, skipped } from './outcome.js';
import type { OutputRecord, RecordedFile } from './record.js';
import type { Replay } from './replay.js';
import {
  checkConfig,
  checkGgufMetadata,
  checkGgufTokenizer,
  checkPackTokenizer,
  checkTokenizer,
} from './side-files.js';
import { checkTensors, isWholeModel } from './tensors.js';
import { checkValues, planScan } from './values.js';

export interface VerifyOptions extends JobOptions {
  /** Replay the receipt on this source, to confirm that the model comes from it. */
  readonly source?: string;
  /** For the replay: the recipes, maps, adapters and importance matrices that the receipt names. */
  readonly inputs?: readonly string[];
}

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
  { folder, file }: Target,
  { checkpoint, names }: Survey,
  { signal }: JobOptions,
  warnings: WarningLog,
): Promise<Outcomes<'config' | 'tensors' | 'tokenizer'>> {
  const tensors = checkTensors(checkpoint, warnings);
  const { model } = tensors;
  if (checkpoint?.dialect === 'gguf') {
    return { config: checkGgufMetadata(checkpoint), tensors, tokenizer: checkGgufTokenizer(checkpoint, model) };
  }
  const isGguf = /\.gguf$/i.test(names[0] ?? '');
  if (isGguf || !isWholeModel(file)) {
    const none = skipped(isGguf ? 'the model does not open' : 'one file was named, not a whole model');
    return { config: none, tensors, tokenizer: none };
  }
  const isPack = checkpoint?.container === 'flash-moe';
  const tokenizer = await (isPack ? checkPackTokenizer(folder) : checkTokenizer(folder, model, signal));
  return { config: await checkConfig(folder), tensors, tokenizer };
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

/** One pass serves both. */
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

/**
 * Checks a model's structure and values, and its hashes if it has a receipt. Damage is a finding, not an error.
 *
 * @param path A file, a folder, an index file or a receipt; local, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function verify(path: string, options: VerifyOptions = {}): Promise<Verification> {
  const { source, inputs = [], signal, onProgress, threads, memory } = options;
  const running: JobOptions = { signal, onProgress, threads, memory };
  checkLimits(options);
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
      const { prepareReplay } = await import('./replay.js');
      replay = await prepareReplay({
        target: path,
        source,
        inputs,
        record,
        folder,
        output,
        options: running,
        warnings,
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
