import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { QUANTIZE_OPTIONS } from '../commands/quantize/options.js';
import { WeightsmithError } from '../errors.js';
import { forkOfType, isLlamaType, PRESETS } from '../recipes/presets.js';
import { CLUSTER_FLAGS, withFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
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

export function quantizeCommand(): CommandUnknownOpts {
  const command = new Command('quantize')
    .description("quantize a GGUF, with llama-quantize's command line")
    .usage('[options] IN.gguf [OUT.gguf] TYPE [THREADS]')
    .argument('<IN.gguf>', 'a GGUF or any part of a split one, local or remote')
    .argument('<TYPE...>', 'one of the types below. Without OUT.gguf, ggml-model-TYPE.gguf is written beside the input')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...QUANTIZE_OPTIONS, ...CLUSTER_FLAGS }).action(
    async (source, words, { tensorTypes = [], ...given }) => {
      const { defaultOutput, quantize } = await import('../commands/quantize/index.js');
      const { type, threads = given.threads, output = defaultOutput(source, type) } = parseWords(words);
      const flags = { ...given, type, threads, tensorTypes };
      // llama-quantize's dry run does not look at the output.
      const force = flags.force ?? flags.dryRun;
      await writeOrSubmit(command, flags, output, (hooks) => quantize(source, output, { ...flags, force, ...hooks }));
    },
  );
}
