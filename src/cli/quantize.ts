import { Command } from '@commander-js/extra-typings';
import type { QuantizeOptions } from '../commands/quantize/index.js';
import { WeightsmithError } from '../errors.js';
import { PRESETS } from '../recipes/presets.js';
import { forkOfType, isLlamaType } from '../recipes/type-names.js';
import { collect, withClusterFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Types, by name or number: ${PRESETS.map(({ name, fileType }) => `${name} (${fileType})`).join(', ')}, COPY.

Examples:
  weightsmith quantize model-f16.gguf model.gguf IQ4_XS
  weightsmith quantize --imatrix imatrix.gguf --tensor-type attn_v=q8_0 model-f16.gguf Q4_K_M`;

function parseLayers(text: string, earlier: number[] | undefined): number[] {
  const layers = text.split(',').map((layer) => layer.trim());
  if (layers.every((layer) => /^\d+$/.test(layer))) return [...(earlier ?? []), ...layers.map(Number)];
  throw new WeightsmithError('usage', `--prune-layers takes layer numbers such as 20,21,22, not "${text}".`);
}

/** The words after IN.gguf are `[OUT.gguf] TYPE [THREADS]`. A lone word can only be the type. */
function parseWords(words: readonly string[]): { output?: string; type: string; threads?: number } {
  if (words.length === 1 && /\.gguf$/i.test(words[0] ?? '')) {
    throw new WeightsmithError('usage', `The type is missing. Give one after ${words[0]}, such as Q4_K_M.`);
  }
  const startsWithType = words.length === 1 || isLlamaType(words[0] ?? '') || forkOfType(words[0] ?? '') !== undefined;
  const [type = '', threads = '0', ...extra] = startsWithType ? words : words.slice(1);
  if (!/^-?\d+$/.test(threads) || extra.length > 0) {
    throw new WeightsmithError(
      'usage',
      `Expected IN.gguf [OUT.gguf] TYPE [THREADS], but found "${[threads, ...extra].join(' ')}" after the type.`,
    );
  }
  return {
    output: startsWithType ? undefined : words[0],
    type,
    threads: Number(threads) > 0 ? Number(threads) : undefined,
  };
}

/** The two flags share one list, since the first rule that matches wins. */
const tensorTypes: NonNullable<QuantizeOptions['tensorTypes']>[number][] = [];

export const quantizeCommand = withClusterFlags(
  new Command('quantize')
    .description("quantize a GGUF, with llama-quantize's command line")
    .usage('[options] IN.gguf [OUT.gguf] TYPE [THREADS]')
    .argument('<IN.gguf>', 'a GGUF or any part of a split one, local or remote')
    .argument('<TYPE...>', 'one of the types below. Without OUT.gguf, ggml-model-TYPE.gguf is written beside the input')
    .option('--allow-requantize', 'quantize tensors that are quantized already')
    .option('--leave-output-tensor', 'keep the type of output.weight')
    .option('--pure', "give every matrix the base type, without the preset's mix")
    .option('--imatrix <file>', 'an importance matrix from llama-imatrix')
    .option(
      '--include-weights <text>',
      'use the matrix only for tensors whose names hold this; may be repeated',
      collect,
    )
    .option(
      '--exclude-weights <text>',
      'do not use the matrix for tensors whose names hold this; may be repeated',
      collect,
    )
    .option('--output-tensor-type <type>', 'the type of output.weight')
    .option('--token-embedding-type <type>', 'the type of token_embd.weight')
    .option(
      '--tensor-type <pattern=type>',
      'the type of tensors whose names hold the pattern; may be repeated',
      (rule) => void tensorTypes.push(rule),
    )
    .option('--tensor-type-file <file>', 'a file of such rules', (file) => void tensorTypes.push({ file }))
    .option('--prune-layers <L0,L1,...>', 'leave these layers out', parseLayers)
    .option('--keep-split', "write the input's parts again, instead of one file")
    .option(
      '--override-kv <KEY=TYPE:VALUE>',
      'set a metadata key to an int, float, bool or str; may be repeated',
      collect,
    ),
)
  .addHelpText('after', EXAMPLES)
  .action(
    async (
      source,
      words,
      { json, quiet, tensorType, tensorTypeFile, slurm, slurmParallel, sbatch, ...flags },
      command,
    ) => {
      const { defaultOutput, quantize } = await import('../commands/quantize/index.js');
      const { type, threads = flags.threads, output = defaultOutput(source, type) } = parseWords(words);
      // THREADS is --threads by another name.
      if (threads !== undefined) command.setOptionValue('threads', threads);
      // llama-quantize's dry run does not look at the output.
      const options = { ...flags, type, threads, tensorTypes, force: flags.force ?? flags.dryRun };
      await writeOrSubmit(command, output, (hooks) => quantize(source, output, { ...options, ...hooks }));
    },
  );
