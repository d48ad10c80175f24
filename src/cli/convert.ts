import { Command } from '@commander-js/extra-typings';
import type { Dialect } from '../checkpoint/checkpoint.js';
import { BNB_TYPES_HELP } from '../quant/bnb/types.js';
import { AFFINE_TYPES_HELP } from '../quant/mlx/types.js';
import { PRESETS } from '../recipes/presets.js';
import { parseSize } from '../text/phrases.js';
import { SOURCE_HELP, withClusterFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith convert hf://HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --type q4_k_m
  weightsmith convert my-model my-model-mlx --type mlx-4bit
  weightsmith convert my-model my-model-nf4 --type bnb-nf4
  weightsmith convert my-model my-model-f16 --type f16 --max-shard-size 2GB`;

const TYPES = PRESETS.map(({ name }) => name.toLowerCase()).join(', ');

export const convertCommand = withClusterFlags(
  new Command('convert')
    .description('convert, cast, quantize or reshard a model in one pass')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a .gguf file, a .safetensors file, or a folder')
    .option('--to <dialect>', 'hf, gguf or mlx (default: told by DST, --type and SRC)')
    .option('--type <type>', `${TYPES}, ${BNB_TYPES_HELP}, ${AFFINE_TYPES_HELP} (default: keep each tensor's type)`)
    .option('--fit <size>', "choose each tensor's type for the best model of this size, as `fit` does", (text) =>
      parseSize(text, '--fit'),
    )
    .option('--no-double-quant', "keep the scales of bitsandbytes' blocks as floats")
    .option('--split-experts', "write each expert's matrices as linear layers, which bitsandbytes can quantize")
    .option('--map <file>', 'a YAML file of steps that rename, drop, cast, transpose, split and join tensors first')
    .option('--recipe <file>', 'pattern=type rules that beat --type; a pattern covers whole parts of a name')
    .option('--tensor-type-file <file>', 'such rules, read as llama-quantize reads them')
    .option('--imatrix <file>', 'an importance matrix from llama-imatrix')
    .option('--lora <adapter>', 'a PEFT or MLX adapter to merge: a folder or a file in one, local or remote')
    .option(
      '--max-shard-size <size>',
      'tensor data in each shard (default: 5GB for hf, 5GiB for MLX, no limit for GGUF)',
      (text) => parseSize(text, '--max-shard-size'),
    )
    .option('--strict', "fail where a tensor's rows do not fit its type, instead of falling back")
    .option('--allow-requantize', 'quantize tensors that are quantized already')
    .option('--allow-non-finite', 'let NaN and infinite values into float tensors')
    .option('--pre-tokenizer <name>', "llama.cpp's name for the pre-tokenizer, where it cannot be told")
    .option(
      '--name <text>',
      "the GGUF's general.name (default: from the model card, config.json or the source's folder)",
    ),
)
  .addHelpText('after', EXAMPLES)
  .action(async (source, destination, flags, command) => {
    const { convert } = await import('../commands/convert/index.js');
    // The job checks `to`, as it must for library callers too.
    const to = flags.to as Dialect | undefined;
    const options = { ...flags, to, doubleQuant: flags.doubleQuant ? undefined : false };
    await writeOrSubmit(command, destination, (hooks) => convert(source, destination, { ...options, ...hooks }));
  });
