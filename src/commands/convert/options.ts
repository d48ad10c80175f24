import { SCHEME_TYPES_HELP } from '../../quant/index.js';
import { EVERY_PRESET } from '../../recipes/presets.js';
import type { WriteOptions } from '../../run/job.js';
import { inputFile, type OptionsOf, oneOf, option, size, TEXT, text, toggle } from '../../run/options.js';
import { ALLOW_REQUANTIZE, IMATRIX, MEASURING, PRE_TOKENIZER, REFINE, RULES_FILE } from '../shared/options.js';
import type { TypeName } from '../shared/type-names.js';

const PRESET_NAMES = EVERY_PRESET.map(({ name }) => name.toLowerCase()).join(', ');

export const CONVERT_OPTIONS = {
  /** By default it follows from a `.gguf` destination or from the type, and is otherwise the source's, or `hf` for a GGUF. */
  to: oneOf(['hf', 'gguf', 'mlx'], {
    usage: '--to <dialect>',
    help: 'hf, gguf or mlx (default: told by DST, --type and SRC)',
  }),
  /** One of those that `list('types')` gives, such as `bf16`, `q4_k_m`, `mlx-4bit` or `fp8`. Without it, encodings are kept. */
  type: option<TypeName>(TEXT, {
    usage: '--type <type>',
    help: `${PRESET_NAMES}, ${SCHEME_TYPES_HELP.join(', ')} (default: keep each tensor's type)`,
  }),
  /** Bytes of whole files. Each tensor's type is chosen as `fit` chooses it, and `recipe` pins tensors. */
  fit: size('--fit <size>', "choose each tensor's type for the best model of this size, as `fit` does"),
  ...MEASURING,
  /** False keeps the absmax values of bitsandbytes' blocks as floats. */
  doubleQuant: toggle('--no-double-quant', "keep the scales of bitsandbytes' blocks as floats"),
  /** For the hf dialect: write each expert's matrices as linear layers of their own. */
  splitExperts: toggle(
    '--split-experts',
    "write each expert's matrices as linear layers, which bitsandbytes can quantize",
  ),
  /** For MLX: keep the vision tower, and Gemma 4's audio tower, in mlx-vlm's layout. */
  vision: toggle('--vision', "keep the vision tower in MLX output, in mlx-vlm's layout"),
  /** A YAML file of steps that rename and rearrange the source's tensors before their types are chosen. */
  map: inputFile(
    'map',
    '--map <file>',
    'a YAML file of steps that rename, drop, cast, transpose, split and join tensors first',
  ),
  /** A file of `pattern=type` rules, whose patterns cover whole parts of a name. They beat the type. */
  recipe: inputFile(
    RULES_FILE,
    '--recipe <file>',
    'pattern=type rules that beat --type; a pattern covers whole parts of a name',
  ),
  /** A file of such rules under llama.cpp's reading, in which a pattern may match anywhere. */
  tensorTypeFile: inputFile(RULES_FILE, '--tensor-type-file <file>', 'such rules, read as llama-quantize reads them'),
  /** An importance matrix, from `imatrix` or llama-imatrix. For MLX and the 4-bit types of servers it brings a search for the scales. */
  imatrix: IMATRIX,
  /** For GGUF's K and legacy types, a better search than llama-quantize's, which needs `imatrix`. For NVFP4 and MXFP4, a wider one. */
  refine: REFINE,
  /** A PEFT or MLX adapter to merge: its folder or a file in it, local or remote. */
  lora: inputFile(
    'adapter',
    '--lora <adapter>',
    'a PEFT or MLX adapter to merge: a folder or a file in one, local or remote',
  ),
  /** Where the source is an adapter, to be written as GGUF: the model that it was trained on. Only headers are read. */
  base: inputFile(
    'base model',
    '--base <src>',
    'for an adapter as SRC: the model that it was trained on (default: the one in adapter_config.json)',
  ),
  /** The projector's GGUF: from a folder, the file to write beside the model's, and from a GGUF, the file to read. */
  mmproj: text('--mmproj <file>', "the vision projector's GGUF: written beside DST, or read if SRC is a GGUF"),
  /** Bytes of tensor data in each shard. By default 5 GB for hf, 5 GiB for MLX, and no limit for GGUF. */
  maxShardSize: size(
    '--max-shard-size <size>',
    'tensor data in each shard (default: 5GB for hf, 5GiB for MLX, no limit for GGUF)',
  ),
  /** Fail where a tensor's rows do not fit its type, instead of falling back to another. */
  strict: toggle('--strict', "fail where a tensor's rows do not fit its type, instead of falling back"),
  /** Allow quantizing tensors that are quantized already. */
  allowRequantize: ALLOW_REQUANTIZE,
  /** Let NaN and infinite values into float tensors, with a warning. */
  allowNonFinite: toggle('--allow-non-finite', 'let NaN and infinite values into float tensors'),
  /** llama.cpp's name for the pre-tokenizer, in place of the one told from tokenizer.json. */
  preTokenizer: PRE_TOKENIZER,
  /** The GGUF's `general.name`. By default it comes from the model card, config.json or the source's folder. */
  name: text(
    '--name <text>',
    "the GGUF's general.name (default: from the model card, config.json or the source's folder)",
  ),
};

export interface ConvertOptions extends OptionsOf<typeof CONVERT_OPTIONS>, WriteOptions {}
