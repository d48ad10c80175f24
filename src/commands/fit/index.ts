import fs from 'node:fs';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { openSideFiles } from '../../checkpoint/side-files.js';
import { WeightsmithError } from '../../errors.js';
import { checkedBudget } from '../../fit/budget.js';
import { checkedTypes } from '../../fit/candidates.js';
import type { Budget, FitDialect, FitResult } from '../../fit/result.js';
import { checkSensitivityOptions, type SensitivityOptions } from '../../fit/sensitivity.js';
import { solve } from '../../fit/solve.js';
import { sourceNameOf } from '../../formats/gguf/card.js';
import { gguf } from '../../formats/gguf/index.js';
import type { OutputFormat } from '../../formats/shared/format.js';
import { FIT_FORMATS, formatNamed, impliedFormat, resolveTarget } from '../../formats/target.js';
import { checkDestination, type Destination, destinationAt } from '../../io/output/destination.js';
import { writeWhole } from '../../io/output/records.js';
import { explainSystemError } from '../../io/system-error.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import type { ExtraInputs } from '../../run/inputs.js';
import { checkJobOptions, withCheckpoint } from '../../run/job.js';
import type { WriteOptions } from '../../run/write.js';
import { describeSolution } from './describe.js';

export interface FitOptions extends Budget, SensitivityOptions, Omit<WriteOptions, 'part'> {
  /** By default `mlx` if the source, `types` or `recipe` is MLX's, and otherwise `gguf`. */
  readonly to?: FitDialect;
  /** The tensor types to choose among, such as `q4_k` or `mlx-4bit`. */
  readonly types?: readonly string[];
  /** An importance matrix from llama-imatrix. */
  readonly imatrix?: string;
  /** A file of `pattern=type` rules for tensors whose types are not to be chosen. */
  readonly recipe?: string;
  /** Where to write the recipe. The result has its text too. */
  readonly output?: string;
  /** As for `convert`. */
  readonly allowRequantize?: boolean;
  readonly preTokenizer?: string;
}

function formatFor({ to, types = [] }: FitOptions, checkpoint: Checkpoint, pins: RuleList | undefined): OutputFormat {
  if (to !== undefined) return formatNamed(to, FIT_FORMATS);
  const named = [...types, ...(pins?.rules.map(({ type }) => type) ?? [])];
  return impliedFormat(FIT_FORMATS, named, checkpoint) ?? gguf;
}

async function guard(output: Destination, checkpoint: Checkpoint, inputs: ExtraInputs, force = false): Promise<void> {
  const sideFiles = checkpoint.folder.path ? await openSideFiles(checkpoint) : [];
  checkDestination(output, [...checkpoint.files.map(({ source }) => source), ...sideFiles, ...inputs.sources], force);
}

function writeRecipe({ folder, path, location }: Destination, text: string): void {
  try {
    fs.mkdirSync(folder, { recursive: true });
    writeWhole(path, text);
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}

/**
 * Chooses each tensor's type so that the model loses least within a budget, and gives the recipe for `convert`.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function fit(source: string, options: FitOptions = {}): Promise<FitResult> {
  checkJobOptions(options);
  const { imatrix, recipe, allowRequantize, preTokenizer } = options;
  const budget = checkedBudget(options);
  checkSensitivityOptions(options);
  if (options.types !== undefined && !Array.isArray(options.types)) {
    throw new WeightsmithError('usage', "`types` takes a list, as in ['q4_k', 'q6_k'].");
  }
  const output = options.output === undefined ? undefined : destinationAt(options.output, 'file');
  return withCheckpoint(source, options, async (checkpoint, warnings, inputs) => {
    const pins: RuleList | undefined =
      recipe === undefined ? undefined : { reading: 'segments', rules: await inputs.rules(recipe, 'segments') };
    const format = formatFor(options, checkpoint, pins);
    const to = format.name as FitDialect;
    const types = options.types && (await checkedTypes(options.types, format));
    const matrix = imatrix === undefined ? undefined : await inputs.importanceMatrix(imatrix);
    if (output) await guard(output, checkpoint, inputs, options.force);

    // The output's name has no bearing on its size.
    const asked = resolveTarget('model', { to, allowRequantize, preTokenizer });
    const target = { ...asked, imatrix, sourceName: sourceNameOf(checkpoint.folder) };
    const solution = await solve({
      source,
      checkpoint,
      format,
      target,
      budget,
      types,
      pins,
      matrix,
      options,
      warnings,
    });
    const { model, cached } = solution;
    warnings.add(model.plan.warnings);
    const described = describeSolution(solution);
    if (output && !options.dryRun) {
      await guard(output, checkpoint, inputs, options.force);
      writeRecipe(output, described.recipe);
    }
    return { source: originOf(checkpoint), to, budget, ...model.summary, ...described, cached, warnings: warnings.all };
  });
}
