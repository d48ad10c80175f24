import { originOf } from '../../checkpoint/checkpoint.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { type Finding, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import { groupBy } from '../../group-by.js';
import { openLocation } from '../../io/location.js';
import { checkJobOptions, type JobOptions, WarningLog } from '../../run/job.js';
import { findRecordFile, targetOf } from '../../run/read-receipt.js';
import type { WritingCommands } from '../shared/command.js';
import { type CheckName, checkContents, checkStructure, type Outcomes, recordOf } from './checks.js';
import { surveyFiles } from './files.js';
import { VERIFY_OPTIONS, type VerifyOptions } from './options.js';
import type { Replay } from './replay/index.js';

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
