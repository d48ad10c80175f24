// Plans an adapter as a GGUF of its own, as llama.cpp's convert_lora_to_gguf.py writes one.
import path from 'node:path';
import { type HfCheckpoint, locationOf, originOf } from '../../../checkpoint/checkpoint.js';
import { arrayValue, type GgufMetadata, metadataString, scalarValue } from '../../../containers/gguf/values.js';
import { type Warning, WeightsmithError, warningIf } from '../../../errors.js';
import { ALPHA_KEY, GGUF_EMBEDDING, INVOCATION_KEY } from '../../../formats/gguf/adapter.js';
import { generalMetadata, readCard } from '../../../formats/gguf/general.js';
import { planGguf, QUANTIZATION_VERSION } from '../../../formats/gguf/plan.js';
import type { Target } from '../../../formats/shared/format.js';
import { groupBy } from '../../../group-by.js';
import type { Plan } from '../../../plan/plan.js';
import type { Chosen } from '../../../quant/requantize.js';
import type { ExtraInputs } from '../../../run/inputs.js';
import { typed } from '../../../tensor/draft.js';
import { encodingOf, rowLength } from '../../../tensor/encoding.js';
import type { NamedView } from '../../../tensor/view.js';
import type { Config } from '../../../text/config.js';
import { listSome } from '../../../text/phrases.js';
import { adapterOf, openTokenizer, readAdapterConfig, refuseOtherKinds } from '../open.js';
import { type Base, openBase } from './base.js';
import { checkSaved, refuseOtherChanges, refuseUnapplied } from './limits.js';
import { type Placed, placeUpdates } from './place.js';
import { type Product, rankOf, transposed, withScale } from './products.js';

const TYPES = ['F32', 'F16', 'BF16', 'Q8_0'];
/** aLoRA applies only after these tokens. That cannot be merged, but llama-server does it. */
const INVOCATION = 'alora_invocation_tokens';

interface Adapted extends Placed {
  readonly product: Product;
}

function typeOf({ preset, type }: Target): string {
  if (type === undefined) return 'F32';
  if (preset && TYPES.includes(preset.name)) return preset.name;
  const remedy = `To have ${type}, give the base model as the source, and merge the adapter with --lora.`;
  throw new WeightsmithError('usage', `A GGUF adapter can be f32, f16, bf16 or q8_0. ${remedy}`);
}

/** llama.cpp divides one alpha by each product's rank, and takes 0 for none. This one suits the most products as they are. */
function commonAlpha(adapted: readonly Adapted[]): number {
  const alphas = adapted.map(({ product }) => Math.fround(product.scale * rankOf(product))).filter(Boolean);
  const [commonest] = [...groupBy(alphas, String).values()].sort((a, b) => b.length - a.length);
  return commonest?.[0] ?? 1;
}

function factorsOf({ name, product }: Adapted, alpha: number): NamedView[] {
  const rank = rankOf(product);
  const isSuited = Math.fround(product.scale * rank) === alpha;
  const { left, right } = isSuited ? product : withScale(product, alpha / rank);
  const [a, b] = name === GGUF_EMBEDDING ? [left, right] : [transposed(right), left];
  return [
    { name: `${name}.lora_a`, view: a },
    { name: `${name}.lora_b`, view: b },
  ];
}

/** B's rows are only as long as the rank, so they seldom fill a block. */
function withType(factor: NamedView, type: string): Chosen {
  const { blockValues } = encodingOf(type);
  const columns = rowLength(factor.view.shape);
  if (columns % blockValues === 0) return typed(factor, type, `type ${type}`);
  const misfit = `rows of ${columns} do not fit ${type}'s blocks of ${blockValues}`;
  return { ...typed(factor, 'F16', `type ${type}, but ${misfit}`), misfit };
}

function invocationKeys(config: Config): GgufMetadata {
  const tokens = config.has(INVOCATION) ? config.numbers(INVOCATION) : [];
  if (tokens.some((id) => !Number.isInteger(id) || id >= 2 ** 32))
    throw config.fault(INVOCATION, 'a list of token ids');
  return new Map(tokens.length > 0 ? [[INVOCATION_KEY, arrayValue('uint32', tokens)]] : []);
}

/** llama.cpp compares it with the model's. */
function architectureName({ checkpoint, model }: Base): string {
  const stored = checkpoint.dialect === 'gguf' && metadataString(checkpoint.metadata, 'general.architecture');
  return stored || model.architecture.gguf;
}

async function tokenizerWarnings({ folder }: HfCheckpoint): Promise<Warning[]> {
  const names = (await openTokenizer(folder)).map(({ name }) => name);
  const message = `The adapter's tokenizer (${listSome(names)}) is passed over, since llama.cpp uses the model's. If it has tokens or a chat template of its own, merge the adapter with --lora.`;
  return warningIf(names.length > 0, 'adapter-tokenizer', message);
}

/** `givenBase` is the user's `--base`. None of the base's weights is read. */
export async function planGgufAdapter(
  source: HfCheckpoint,
  givenBase: string | undefined,
  target: Target,
  inputs: ExtraInputs,
): Promise<{ plan: Plan; baseOrigin: string }> {
  const type = typeOf(target);
  const settings = await readAdapterConfig(source.folder);
  const { config } = settings;
  inputs.sources.push(settings.file);
  // Early aLoRA configs have those tokens only as text, and are refused.
  refuseOtherKinds(config.has(INVOCATION) ? config.with({ [INVOCATION]: null, invocation_string: null }) : config);
  const adapter = await adapterOf(settings, source);
  refuseOtherChanges(adapter);

  const base = await openBase(source, config, givenBase, inputs);
  const frozen = checkSaved(base, adapter);
  const { placed, leftOut } = placeUpdates(base, adapter);
  refuseUnapplied(base, placed);
  if (placed.length === 0) {
    const found = `${locationOf(source)} changes nothing in the language model, to which alone llama.cpp applies adapters.`;
    throw new WeightsmithError('unsupported', `${found} Merge it into the base model with --lora.`);
  }
  const reason = 'llama.cpp applies adapters to the language model alone. To keep the rest, merge with --lora';
  const dropped = leftOut.flatMap(({ tensors }) => tensors.map(({ name }) => ({ name, reason })));

  const adapted = placed as Adapted[];
  const alpha = commonAlpha(adapted);
  const tensors = adapted.flatMap((each) => factorsOf(each, alpha)).map((factor) => withType(factor, type));
  const card = await readCard(source.folder);
  const general = generalMetadata({
    card: target.name === undefined ? card.values : { ...card.values, name: target.name },
    savedAs: undefined,
    sourceName: target.sourceName ?? '',
    family: base.model.architecture.label,
    tensors: adapted.map(({ name, product: { left, right } }) => {
      return { name, dtype: type, shape: left.shape.with(-1, right.shape.at(-2) as number) };
    }),
    isAdapter: true,
  });
  const metadata: GgufMetadata = new Map([
    ['general.architecture', scalarValue('string', architectureName(base))],
    ['general.type', scalarValue('string', 'adapter')],
    ['adapter.type', scalarValue('string', 'lora')],
    ...general,
    [ALPHA_KEY, scalarValue('float32', alpha)],
    ...invocationKeys(config),
    ['general.quantization_version', scalarValue('uint32', QUANTIZATION_VERSION)],
  ]);
  const warnings = [...card.warnings, ...(await tokenizerWarnings(source))];
  const plan = planGguf(
    { tensors, metadata, dropped: [...frozen, ...dropped], warnings },
    { name: path.basename(target.destination.path), strict: target.strict, allowNonFinite: target.allowNonFinite },
  );
  return { plan, baseOrigin: originOf(base.checkpoint) };
}
