import { sourceNameOf } from '../../formats/gguf/card.js';
import { refuseRotated } from '../../formats/gguf/runnable.js';
import { formatOf } from '../../formats/index.js';
import { decodedEarly, outgrownF16Warnings } from '../../formats/shared/drafts.js';
import type { Target } from '../../formats/shared/format.js';
import {
  type ConvertOptions,
  nameWarnings,
  resolveTarget,
  SOURCE_NAME,
  type SourceNaming,
  settingsOf,
  settledFormat,
  typeNameWarnings,
} from '../../formats/target.js';
import type { Plan } from '../../plan/plan.js';
import { checkRequantizing } from '../../quant/requantize.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import { type ExtraInputs, fileNameOf } from '../../run/inputs.js';
import { checkJobOptions, withCheckpoint } from '../../run/job.js';
import { type WriteResult, writePlan } from '../../run/write.js';
import { withMap } from '../../transforms/map/index.js';

async function readRules({ recipe, tensorTypeFile }: Target, inputs: ExtraInputs): Promise<RuleList | undefined> {
  const file = recipe ?? tensorTypeFile;
  const reading = recipe === undefined ? 'search' : 'segments';
  return file === undefined ? undefined : { reading, rules: await inputs.rules(file, reading) };
}

/**
 * Converts, casts, quantizes or reshards a checkpoint in one streaming pass.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 * @param destination A `.gguf` or `.safetensors` file, or a folder.
 */
export async function convert(source: string, destination: string, options: ConvertOptions = {}): Promise<WriteResult> {
  checkJobOptions(options);
  const settings = settingsOf(options);
  const asked = resolveTarget(destination, settings);
  const files = {
    map: fileNameOf(asked.map),
    recipe: fileNameOf(asked.recipe),
    tensorTypeFile: fileNameOf(asked.tensorTypeFile),
    imatrix: fileNameOf(asked.imatrix),
  };
  const type = asked.parsedType?.name ?? asked.preset?.name.toLowerCase();
  return withCheckpoint(source, options, async (base, warnings, inputs) => {
    // A format that holds the model's name takes it from the source's folder, unless the source holds it too.
    const needsName =
      asked.format?.output.settings.includes('name') && asked.format !== formatOf(base) && asked.name === undefined;
    const sourceName = needsName ? ((options as SourceNaming)[SOURCE_NAME] ?? sourceNameOf(base.folder)) : undefined;
    const target = { ...asked, sourceName };
    warnings.add(nameWarnings(target.destination));

    const { lora } = target;
    if (lora !== undefined) refuseRotated(base, 'an adapter is trained for plain ones');
    if (target.map !== undefined) refuseRotated(base, 'a map would part them from those keys');
    const merged =
      lora === undefined
        ? undefined
        : await (await import('../../transforms/lora/index.js')).mergeAdapter(base, lora, inputs);
    const { checkpoint, planWith } = await withMap(merged?.checkpoint ?? base, target, inputs);
    const rules = await readRules(target, inputs);
    const matrix = target.imatrix === undefined ? undefined : await inputs.importanceMatrix(target.imatrix);
    const format = settledFormat(target, checkpoint, rules);
    const guidance = { rules, matrix, signal: options.signal, dryRun: options.dryRun };
    const planFitted = async (): Promise<Plan> => {
      const { solve } = await import('../../fit/solve.js');
      // Only what the receipt records may decide the types.
      const { signal, onProgress, threads, memory } = options;
      const job = { source, checkpoint, target, warnings, options: { signal, onProgress, threads, memory } };
      const solution = await solve({ ...job, format, budget: { size: target.fit }, pins: rules, matrix });
      return solution.model.plan;
    };
    const request = {
      command: 'convert',
      options: { ...settings, ...files, lora: merged?.origin, to: format.name, type, sourceName },
    };
    const job = { checkpoint, destination: target.destination, request, options, warnings, inputs };
    const planned = await planWith(
      target.fit === undefined ? () => format.output.plan(checkpoint, target, guidance) : planFitted,
    );
    const plan = merged?.complete(planned, target) ?? planned;
    const requantizing = checkpoint === base ? [] : checkRequantizing(decodedEarly(plan, base), target);
    const ofTypes = [...outgrownF16Warnings(checkpoint, plan.files), ...typeNameWarnings({ ...target, format }, plan)];
    return writePlan(
      { ...job, importanceFile: matrix?.source },
      { ...plan, warnings: [...plan.warnings, ...requantizing, ...ofTypes] },
    );
  });
}
