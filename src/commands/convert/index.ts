import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { isQuantizedOriginal } from '../../checkpoint/model.js';
import { WeightsmithError } from '../../errors.js';
import { sourceNameOf } from '../../formats/gguf/general.js';
import { refuseRotated } from '../../formats/gguf/runnable.js';
import { formatOf } from '../../formats/index.js';
import { decodedEarly, outgrownF16Warnings } from '../../formats/shared/drafts.js';
import { cardRequestFor, hasUsersCard } from '../../formats/shared/folder-card.js';
import type { CardRequest, Target } from '../../formats/shared/format.js';
import {
  namedDestination,
  nameWarnings,
  resolveTarget,
  settledFormat,
  typeNameWarnings,
} from '../../formats/target.js';
import { REPOSITORY } from '../../io/hub/reference.js';
import type { Plan } from '../../plan/plan.js';
import { checkRequantizing } from '../../quant/requantize.js';
import { fileNameOf } from '../../run/inputs.js';
import { checkJobOptions, type Job, openSource, type WriteOptions } from '../../run/job.js';
import { declaredOptions, inputFile, type OptionsOf, option, TEXT } from '../../run/options.js';
import type { WriteResult } from '../../run/write.js';
import { isJsonObject } from '../../text/json.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { adapterToWrite, planAdapterJob } from './adapter.js';
import { CONVERT_OPTIONS, type ConvertOptions } from './options.js';

const RECORDED_OPTIONS = {
  ...CONVERT_OPTIONS,
  /** A replay gives the name that the source's folder had, since a new GGUF is named after it. */
  sourceName: option<string>(TEXT),
  /** `mmproj` is recorded under this name where it was read, since a replay then has to find it. */
  sourceProjector: inputFile('projector', '', ''),
  /** What a folder's own card says of the source. Receipts before 0.4.0 have none, and copied the source's card. */
  card: option<CardRequest>({
    expected: 'an object with a base model',
    accepts: (card) => isJsonObject(card) && REPOSITORY.test(String(card.baseModel ?? 'none')),
  }),
};

type ConvertJob = Job<WriteOptions & OptionsOf<typeof RECORDED_OPTIONS>>;

/** A format that holds the model's name takes it from the source's folder, unless the source holds it too. */
function needsSourceName({ format, name }: Target, source: Checkpoint): boolean {
  return name === undefined && format !== formatOf(source) && Boolean(format?.output.settings.includes('name'));
}

interface Transformed {
  readonly checkpoint: Checkpoint;
  /** As a receipt names it. */
  readonly adapter: string | undefined;
  /** Runs a planner of `checkpoint`, and adds what the adapter and the map have to say. */
  planWith(planner: () => Promise<Plan>): Promise<Plan>;
}

/** Merges the adapter and applies the map. Neither reads a weight, and the code of each is loaded only if it is asked for. */
async function transform(
  { options: { lora, map }, inputs }: ConvertJob,
  base: Checkpoint,
  target: Target,
): Promise<Transformed> {
  if (lora !== undefined) refuseRotated(base, 'an adapter is trained for plain ones');
  if (map !== undefined) refuseRotated(base, 'a map would part them from those keys');
  const merged =
    lora === undefined
      ? undefined
      : await (await import('../../transforms/lora/index.js')).mergeAdapter(base, lora, inputs);
  const unmapped = merged?.checkpoint ?? base;
  const mapped =
    map === undefined
      ? undefined
      : await (await import('../../transforms/map/index.js')).withMap(unmapped, map, target.destination, inputs);
  return {
    checkpoint: mapped?.checkpoint ?? unmapped,
    adapter: merged?.origin,
    async planWith(planner) {
      const plan = await (mapped ? mapped.planWith(planner) : planner());
      return merged?.complete(plan, target) ?? plan;
    },
  };
}

/** `--mmproj` names an input where the source is a GGUF, and an output where the destination is. */
async function withProjectorRead(job: ConvertJob, source: Checkpoint, target: Target): Promise<Checkpoint> {
  const location = job.options.sourceProjector ?? job.options.mmproj;
  if (location === undefined) return source;
  const { joinsProjector, withProjector } = await import('../../formats/gguf/from-projector.js');
  if (!joinsProjector(source, target)) return source;
  const projector = await openSource(job, location);
  job.inputs.sources.push(...projector.files.map((file) => file.source));
  return withProjector(source, projector);
}

async function checkMeasuring(options: ConvertJob['options']): Promise<void> {
  const { fit, measure, llamaCpp, timeLimit, part } = options;
  if ((measure ?? llamaCpp ?? timeLimit ?? undefined) === undefined) return;
  if (fit === undefined)
    throw new WeightsmithError('usage', '--measure, --llama-cpp and --time-limit need --fit SIZE.');
  if (part) {
    const remedy = 'Run `weightsmith fit --measure --output RECIPE` once, and give every part that --recipe.';
    throw new WeightsmithError('usage', `Parts that each measure the model may choose different types. ${remedy}`);
  }
  (await import('../../fit/sensitivity.js')).checkSensitivityOptions(options);
}

async function planJob(job: ConvertJob, source: string, location: string): Promise<PlannedJob> {
  const { options, warnings, inputs } = job;
  const asked = resolveTarget(location, declaredOptions(options, CONVERT_OPTIONS));
  await checkMeasuring(options);
  const opened = await openSource(job, source);
  const base = await withProjectorRead(job, opened, asked);
  const mmproj = base === opened ? options.mmproj : undefined;
  const sourceName = needsSourceName(asked, base) ? (options.sourceName ?? sourceNameOf(base.folder)) : undefined;
  const allowRequantize = asked.allowRequantize || isQuantizedOriginal(base);
  const target = {
    ...asked,
    sourceName,
    allowRequantize,
    followsB9222: job.followsB9222,
    dropsTowers: job.dropsTowers,
  };
  warnings.add(nameWarnings(target.destination));
  const loneAdapter = adapterToWrite(base, target, options.base);
  if (loneAdapter) return planAdapterJob(job, loneAdapter, target);

  const { checkpoint, adapter, planWith } = await transform(job, base, target);
  const transforms = [...inputs.sources];
  const rules = (await inputs.recipe(target.recipe)) ?? (await inputs.recipe(target.tensorTypeFile, 'search'));
  const matrix = await inputs.importanceMatrix(target.imatrix);
  const format = settledFormat(target, checkpoint, rules);
  const carded = { ...target, card: options.card, adapter };

  async function planFormat(checkpoint: Checkpoint): Promise<Plan> {
    const { signal, dryRun } = options;
    if (target.fit === undefined) return format.output.plan(checkpoint, carded, { rules, matrix, signal, dryRun });
    const { solve } = await import('../../fit/solve.js');
    const fitting = { checkpoint, transforms, target: carded, warnings, options };
    const solution = await solve({ ...fitting, format, budget: { size: target.fit }, pins: rules, matrix });
    return solution.model.plan;
  }
  const plan = await planWith(async () => {
    if (mmproj === undefined) return planFormat(checkpoint);
    const { planWithProjector } = await import('../../formats/gguf/projector.js');
    return planWithProjector(checkpoint, { ...target, mmproj }, planFormat);
  });
  const planWarnings = [
    ...plan.warnings,
    ...(checkpoint === base ? [] : checkRequantizing(decodedEarly(plan, base), target)),
    ...outgrownF16Warnings(checkpoint, plan.files),
    ...typeNameWarnings({ ...target, format }, plan),
  ];

  const type = target.parsedType?.name ?? target.preset?.name.toLowerCase();
  const { llamaCpp: _machinePath, ...deciding } = recordedOptions(options, CONVERT_OPTIONS);
  const measure = fileNameOf(options.measure);
  const card = plan.hasOwnCard ? options.card : undefined;
  const recorded = { ...deciding, lora: adapter, to: format.name, type, sourceName, measure, card };
  const projector = {
    mmproj: fileNameOf(mmproj),
    sourceProjector: base === opened ? undefined : fileNameOf(options.mmproj),
  };
  const request = { command: 'convert', options: { ...recorded, ...(options.mmproj !== undefined && projector) } };
  return {
    job: { ...job, checkpoint, destination: target.destination, request, importanceFile: matrix?.source },
    plan: { ...plan, warnings: planWarnings },
  };
}

export const CONVERT: WritingCommand<ConvertJob['options']> = { options: RECORDED_OPTIONS, plan: planJob };

/**
 * Converts, casts, quantizes or reshards a checkpoint in one streaming pass.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 * @param destination A `.gguf` or `.safetensors` file, or a folder. A GGUF in a folder that ends in a slash gets the usual name.
 */
export async function convert(source: string, destination: string, options: ConvertOptions = {}): Promise<WriteResult> {
  checkJobOptions(options, CONVERT_OPTIONS);
  const location = namedDestination(source, destination, declaredOptions(options, CONVERT_OPTIONS));
  const isUsers = typeof location === 'string' && hasUsersCard(location);
  const card = isUsers ? { isUsers } : cardRequestFor(String(source));
  return runCommand(CONVERT, source, location, { ...options, sourceName: undefined, sourceProjector: undefined, card });
}
