// `verify`: checks a model's files, settings, tensors, tokenizer, values and hashes, and on request its source.

import { isProjector, originOf } from '../../checkpoint/checkpoint.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { type Finding, findingOf, type Outcome, skipped } from '../../formats/shared/examine-findings.js';
import { groupBy } from '../../group-by.js';
import type { Location } from '../../io/source.js';
import { openRelease } from '../../release/record.js';
import { checkJobOptions, type Job, type WarningLog, withJob } from '../../run/job.js';
import {
  findCompanionRecord,
  findRecordFile,
  isOfFolder,
  type OutputRecord,
  readRecord,
  targetOf,
} from '../../run/read-receipt.js';
import { counted } from '../../text/phrases.js';
import { endIdleThreads } from '../../threads/idle.js';
import type { WritingCommands } from '../shared/command.js';
import { checkContents, filesInScope } from './contents.js';
import { VERIFY_OPTIONS, type VerifyOptions } from './options.js';
import type { Replay } from './replay/index.js';
import { checkTensors, type Survey, surveyFiles } from './structure.js';

type CheckName = 'files' | 'config' | 'tensors' | 'tokenizer' | 'values' | 'hashes' | 'source';

type Outcomes = Record<CheckName, Outcome>;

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

/** Gives the outcome of the hashes instead, where there is nothing to compare with. */
async function recordOf(survey: Survey): Promise<OutputRecord | Outcome> {
  const source = await findRecordFile(survey, survey.names[0]);
  if (!source) {
    const { checkpoint, folder, file } = survey;
    const mayBeCompanion = file !== undefined && (!checkpoint || isProjector(checkpoint));
    const ofModel = mayBeCompanion ? await findCompanionRecord(folder, file) : undefined;
    return ofModel ?? skipped('there is no receipt or cast manifest');
  }
  try {
    const record = await readRecord(source);
    return filesInScope(survey, record).length > 0 ? record : skipped(`${source.name} does not list this file`);
  } catch (error) {
    return { detail: `${source.name} cannot be read`, findings: [findingOf(error, { file: source.name })] };
  }
}

function verificationOf(model: string, outcomes: Outcomes, warnings: WarningLog): Verification {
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

const MANY_WEIGHTS = 10_000;

interface Checked {
  readonly model: string;
  readonly outcomes: Record<Exclude<CheckName, 'source'>, Outcome>;
  readonly replay: Replay;
}

const outcomeOf = ({ detail, findings, isSkipped }: Outcome): Outcome => ({ detail, findings, isSkipped });

/** All but the replay. Nothing that it gives holds the model's tensors, so they are freed before the source is planned. */
async function checkModel(
  commands: WritingCommands,
  path: string,
  location: Location,
  job: Job<VerifyOptions>,
): Promise<Checked> {
  const { source, inputs = [], signal, onProgress, threads, memory } = job.options;
  const { warnings } = job;
  const target = targetOf(location);
  const options = { signal, onProgress, threads, memory };
  // The source is opened and dropped first, so that two models are never held. The model's own faults are told first.
  const sketch =
    source === undefined
      ? undefined
      : import('./replay/index.js').then(({ sketchSource }) => sketchSource(source, options));
  await sketch?.catch(() => {});
  const survey = await surveyFiles(target);
  const { folder, file, checkpoint, examiner } = survey;
  warnings.add(checkpoint?.warnings ?? []);
  const record = await recordOf(survey);
  let replay: Replay = async () => skipped(source === undefined ? 'no --source was given' : 'the receipt is damaged');
  if (source !== undefined && sketch && 'files' in record) {
    const { ownRecipeOf, prepareReplay } = await import('./replay/index.js');
    const { packedRecord } = await import('./replay/packed-record.js');
    // A projector is replayed with its model, whose header may have been edited since.
    const isCompanion = filesInScope(survey, record).length < record.files.length && !isOfFolder(record);
    const output = isCompanion ? (await surveyFiles(targetOf({ folder, file: record.name }))).checkpoint : checkpoint;
    const gguf = output?.dialect === 'gguf' ? output : undefined;
    const ownRecipe = ownRecipeOf(output, record);
    const request = { target: path, source, inputs, folder, gguf, ownRecipe, warnings, commands, options };
    replay = await prepareReplay({ ...request, opened: await sketch, record: packedRecord(record) });
  } else if (source !== undefined && 'isSkipped' in record) {
    const found = `--source needs a receipt or a cast manifest, and ${path} has none`;
    throw new WeightsmithError('not-found', `${found}. \`weightsmith diff\` compares two models without one.`);
  }
  const tensors = checkTensors(survey, warnings);
  const { config, tokenizer } = await examiner.checkSideData({ ...survey, model: tensors.model }, signal);
  const { values, hashes } = await checkContents(survey, record, job);
  // Idle threads would hold their memory all the while that a large source is planned.
  if (sketch && (checkpoint?.weights.size ?? 0) > MANY_WEIGHTS) await endIdleThreads();
  const outcomes = { files: outcomeOf(survey), config, tensors: outcomeOf(tensors), tokenizer, values, hashes };
  return { model: originOf({ folder, namedFile: file }), outcomes, replay };
}

/** For the models of a release. A check that any of them had counts as made. */
function summed(all: readonly Outcomes[]): Outcomes {
  const entries = (Object.keys(all[0] ?? {}) as CheckName[]).map((name) => {
    const made = all.map((outcomes) => outcomes[name]).filter(({ isSkipped }) => !isSkipped);
    const detail = `in ${made.length} of ${counted(all.length, 'model')}`;
    return [name, made.length === 0 ? all[0]?.[name] : { detail, findings: made.flatMap(({ findings }) => findings) }];
  });
  return Object.fromEntries(entries);
}

/** `commands` are those whose receipts can be replayed. */
export async function verifyWith(
  commands: WritingCommands,
  path: string,
  options: VerifyOptions,
): Promise<Verification> {
  checkJobOptions(options, VERIFY_OPTIONS);
  const { source, inputs = [], signal } = options;
  if (source === undefined && inputs.length > 0) throw new WeightsmithError('usage', '--input needs --source.');
  throwIfAborted(signal);
  return withJob(options, async (job) => {
    async function check(location: Location): Promise<{ model: string; outcomes: Outcomes }> {
      const { model, outcomes, replay } = await checkModel(commands, path, location, job);
      return { model, outcomes: { ...outcomes, source: await replay() } };
    }
    const location = await job.inputs.location(path);
    const release = await openRelease(location);
    if (!release) {
      const { model, outcomes } = await check(location);
      return verificationOf(model, outcomes, job.warnings);
    }
    const files = new Set(release.quants.flatMap(({ files, projector }) => [files[0]?.name, projector?.name]));
    const checked: Outcomes[] = [];
    for (const file of files) if (file) checked.push((await check({ ...location, file })).outcomes);
    return verificationOf(location.folder.origin, summed(checked), job.warnings);
  });
}
