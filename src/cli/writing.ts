// The command lines of the commands that write a model, here or on Slurm.
import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { CAST_OPTIONS } from '../commands/cast/options.js';
import { CONVERT_OPTIONS } from '../commands/convert/options.js';
import { PACK_OPTIONS } from '../commands/pack/options.js';
import { QUANTIZE_OPTIONS } from '../commands/quantize/options.js';
import { RELEASE_OPTIONS } from '../commands/release/options.js';
import { WeightsmithError } from '../errors.js';
import { forkOfType, isLlamaType, PRESETS } from '../recipes/presets.js';
import type { WriteOptions } from '../run/job.js';
import type { OptionsOf } from '../run/options.js';
import type { Planned } from '../run/slurm.js';
import type { WriteResult } from '../run/write.js';
import { CLUSTER_FLAGS, printResult, printWritten, runJob, SOURCE_HELP, WRITING_FLAGS, withFlags } from './console.js';

/** These are for the command that submits, or are written into the scripts by it. */
const NOT_FOR_PARTS = /^--(slurm|slurm-parallel|sbatch|part|force|dry-run|json|threads|memory)(=|$)/;

/** The command line as it was typed, so that every flag reaches the parts with no code of its own. */
function wordsForParts({ options }: CommandUnknownOpts): string[] {
  const left = process.argv.slice(2);
  const kept: string[] = [];
  while (left.length > 0 && left[0] !== '--') {
    const takesValue = options.some(({ long, required }) => required && long === left[0]);
    const words = left.splice(0, takesValue ? 2 : 1);
    if (!NOT_FOR_PARTS.test(words[0] ?? '')) kept.push(...words);
  }
  return [...kept, ...left];
}

/** `run` does the job, with these options over the command's own. */
async function runOrSubmit<Result extends Planned>(
  command: CommandUnknownOpts,
  flags: OptionsOf<typeof CLUSTER_FLAGS>,
  destination: string,
  run: (options: WriteOptions) => Promise<Result>,
  print: (result: Result) => void,
): Promise<void> {
  const { slurm: count, sbatch: sbatchOptions = [] } = flags;
  if (count === undefined) {
    if (sbatchOptions.length > 0) throw new WeightsmithError('usage', '--sbatch needs --slurm N.');
    if (flags.slurmParallel !== undefined) throw new WeightsmithError('usage', '--slurm-parallel needs --slurm N.');
    return print(await runJob(flags, run));
  }
  const { submitToSlurm } = await import('../run/slurm.js');
  const { submittedReport } = await import('../report/written.js');
  const request = { ...flags, count, sbatchOptions, words: wordsForParts(command), destination, run };
  const result = await runJob(flags, (hooks) => submitToSlurm(request, hooks));
  // The ids are the result, so --quiet keeps them.
  printResult(flags, result, () => submittedReport(result.slurm, destination));
}

function writeOrSubmit(
  command: CommandUnknownOpts,
  flags: OptionsOf<typeof CLUSTER_FLAGS>,
  destination: string,
  run: (options: WriteOptions) => Promise<WriteResult>,
): Promise<void> {
  return runOrSubmit(command, flags, destination, run, (result) => printWritten(flags, result, destination));
}

const CONVERT_EXAMPLES = `
Examples:
  weightsmith convert hf://HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --type q4_k_m
  weightsmith convert my-model my-model-mlx --type mlx-4bit
  weightsmith convert my-vision-model seeing.gguf --type q4_k_m --mmproj mmproj.gguf
  weightsmith convert my-vision-model my-model-vlm --type mlx-4bit --vision
  weightsmith convert my-model my-model-nf4 --type bnb-nf4
  weightsmith convert my-model my-model-fp8 --type fp8
  weightsmith convert my-adapter my-lora.gguf --base my-model
  weightsmith convert my-model my-model-f16 --type f16 --max-shard-size 2GB`;

export function convertCommand(): CommandUnknownOpts {
  const command = new Command('convert')
    .description('convert, cast, quantize or reshard a model in one pass')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a .gguf file, a .safetensors file, or a folder. A GGUF in FOLDER/ is named for you')
    .addHelpText('after', CONVERT_EXAMPLES);
  return withFlags(command, { ...CONVERT_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, given, flags) => {
    const { convert } = await import('../commands/convert/index.js');
    const destination = (await import('../formats/target.js')).namedDestination(source, given, flags);
    await writeOrSubmit(command, flags, destination, (hooks) => convert(source, destination, { ...flags, ...hooks }));
  });
}

const QUANTIZE_EXAMPLES = `
Types, by name or number: ${PRESETS.map(({ name, fileType }) => `${name} (${fileType})`).join(', ')}, COPY.

Examples:
  weightsmith quantize model-f16.gguf model.gguf IQ4_XS
  weightsmith quantize --imatrix imatrix.gguf --tensor-type attn_v=q8_0 model-f16.gguf Q4_K_M`;

/** The words after IN.gguf are `[OUT.gguf] TYPE [THREADS]`. A lone word can only be the type. */
function parseWords(words: readonly string[]): { output?: string; type: string; threads?: number } {
  if (words.length === 1 && /\.gguf$/i.test(words[0] ?? '')) {
    throw new WeightsmithError('usage', `The type is missing. Give one after ${words[0]}, such as Q4_K_M.`);
  }
  const startsWithType = words.length === 1 || isLlamaType(words[0] ?? '') || forkOfType(words[0] ?? '') !== undefined;
  const [type = '', threads = '0', ...extra] = startsWithType ? words : words.slice(1);
  if (!/^-?\d+$/.test(threads) || extra.length > 0) {
    const found = [threads, ...extra].join(' ');
    const message = `Expected IN.gguf [OUT.gguf] TYPE [THREADS], but found "${found}" after the type.`;
    throw new WeightsmithError('usage', message);
  }
  const output = startsWithType ? undefined : words[0];
  return { output, type, threads: Number(threads) > 0 ? Number(threads) : undefined };
}

export function quantizeCommand(): CommandUnknownOpts {
  const command = new Command('quantize')
    .description("quantize a GGUF, with llama-quantize's command line")
    .usage('[options] IN.gguf [OUT.gguf] TYPE [THREADS]')
    .argument('<IN.gguf>', 'a GGUF or any part of a split one, local or remote')
    .argument('<TYPE...>', 'one of the types below. Without OUT.gguf, ggml-model-TYPE.gguf is written beside the input')
    .addHelpText('after', QUANTIZE_EXAMPLES);
  return withFlags(command, { ...QUANTIZE_OPTIONS, ...CLUSTER_FLAGS }).action(
    async (source, words, { tensorTypes = [], ...given }) => {
      const { defaultOutput, namedOutput, quantize } = await import('../commands/quantize/index.js');
      const { type, threads = given.threads, output: named = defaultOutput(source, type) } = parseWords(words);
      const output = namedOutput(source, named, type);
      const flags = { ...given, type, threads, tensorTypes };
      // llama-quantize's dry run does not look at the output.
      const force = flags.force ?? flags.dryRun;
      await writeOrSubmit(command, flags, output, (hooks) => quantize(source, output, { ...flags, force, ...hooks }));
    },
  );
}

const CAST_EXAMPLES = `
Examples:
  weightsmith cast my-model-mlx my-model-fp16 --repo-id me/my-model-fp16`;

export function castCommand(): CommandUnknownOpts {
  const command = new Command('cast')
    .description('change one float type to another across a folder, keeping its files and packed weights')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .addHelpText('after', CAST_EXAMPLES);
  return withFlags(command, { ...CAST_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, destination, flags) => {
    const { cast } = await import('../commands/cast/index.js');
    await writeOrSubmit(command, flags, destination, (hooks) => cast(source, destination, { ...flags, ...hooks }));
  });
}

const PACK_EXAMPLES = `
Examples:
  weightsmith pack hf://mlx-community/Qwen3.5-397B-A17B-4bit my-pack
  weightsmith pack my-qwen35-moe my-2bit-pack --type mlx-4bit --expert-bits 2`;

export function packCommand(): CommandUnknownOpts {
  const command = new Command('pack')
    .description("write all that flash-moe's engine loads, for a Qwen3.5 mixture of experts")
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .addHelpText('after', PACK_EXAMPLES);
  return withFlags(command, { ...PACK_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, destination, flags) => {
    const { pack } = await import('../commands/pack/index.js');
    await writeOrSubmit(command, flags, destination, (hooks) => pack(source, destination, { ...flags, ...hooks }));
  });
}

const RELEASE_EXAMPLES = `
Run again with more types, it makes only those that the folder lacks.

Examples:
  weightsmith release hf://HuggingFaceTB/SmolLM2-135M-Instruct smol-gguf --calibrate --eval
  weightsmith release my-model my-model-gguf --types Q4_K_M,Q4_K_L,Q8_0 --base-model me/my-model`;

export function releaseCommand(): CommandUnknownOpts {
  const command = new Command('release')
    .description('make a folder of GGUF quants with a model card, ready to upload')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<FOLDER>', 'a new folder, or one that may hold an earlier release')
    .addHelpText('after', RELEASE_EXAMPLES);
  return withFlags(command, { ...RELEASE_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, folder, flags) => {
    const { release } = await import('../commands/release/index.js');
    const { releaseReport } = await import('../report/release.js');
    await runOrSubmit(
      command,
      flags,
      folder,
      (hooks) => release(source, folder, { ...flags, ...hooks }),
      (result) => {
        if (flags.json || !flags.quiet || result.dryRun)
          printResult(flags, result, (paint) => releaseReport(result, folder, process.uptime(), paint));
      },
    );
  });
}

const JOIN_EXAMPLES = `
Examples:
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 1/2
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 2/2
  weightsmith join out`;

export function joinCommand(): CommandUnknownOpts {
  const command = new Command('join')
    .description("check a job's parts, and publish them as one output")
    .argument('<DST>', 'the destination that the parts were given')
    .addHelpText('after', JOIN_EXAMPLES);
  return withFlags(command, WRITING_FLAGS).action(async (destination, flags) => {
    const { join } = await import('../commands/join/index.js');
    const result = await runJob(flags, (hooks) => join(destination, { ...flags, ...hooks }));
    const { release } = result;
    if (!release || flags.quiet) return printWritten(flags, result, destination);
    const { releasedReport } = await import('../report/release.js');
    printResult(flags, result, (paint) => releasedReport(release, `Published ${destination}, with its card.`, paint));
  });
}
