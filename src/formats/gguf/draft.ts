import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { hfModel, withZeroBiases } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { metadataString, scalarValue } from '../../containers/gguf/values.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { checkAssumptions, settingsToMetadata } from '../../models/shared/settings.js';
import { kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { coincidingType } from '../../tensor/repack.js';
import { constantView, type NamedView } from '../../tensor/view.js';
import type { Config } from '../../text/config.js';
import { readGgufTokenizer } from '../../tokenizers/index.js';
import { nameThatStrips } from '../../tokenizers/stripping.js';
import type { Target } from '../shared/target.js';
import { readCard } from './card.js';
import { generalMetadata } from './general.js';
import { readGeneration } from './generation.js';
import type { GgufDraft } from './plan.js';
import { readPooling } from './pooling.js';

/** Besides vectors, what llama.cpp's kernels take only as F32. */
const ALWAYS_F32 = /(_norm|^position_embd|ssm_conv1d)\.weight$/;

function withBaseType(tensor: NamedView, { keepsRouterType }: Architecture, { preset }: Target): TypedTensor {
  const { name, view } = tensor;
  const isRouter = name.endsWith('ffn_gate_inp.weight');
  if (view.shape.length < 2 || !name.endsWith('.weight') || ALWAYS_F32.test(name) || (isRouter && !keepsRouterType)) {
    return typed(tensor, 'F32', 'always F32 in GGUF');
  }
  const coinciding = preset || isRouter ? undefined : coincidingType(view, 'gguf');
  if (coinciding) return typed(tensor, coinciding, 'the same grid');
  const floatType = encodingOf(view.dtype).floatType ?? view.dtype;
  if (floatType !== view.dtype) return typed(tensor, floatType, 'decoded');
  return view.dtype === 'F64' ? typed(tensor, 'F32', 'llama.cpp does not run F64') : kept(tensor);
}

/** The model as llama.cpp's converter would write it, with its float types kept. */
export async function hfToGguf(
  checkpoint: HfCheckpoint,
  target: Target,
  signal: AbortSignal | undefined,
): Promise<GgufDraft> {
  refuseUndecodable(checkpoint, 'Use the original model.');
  const model = await withZeroBiases(checkpoint, hfModel(checkpoint, checkAssumptions));
  const { architecture, config } = model;
  const { metadata = [], constants = [], warnings = [] } = architecture.extras?.(config) ?? {};
  const computed = constants.map(({ name, values }) => ({ name, view: constantView(values) }));
  const tensors = [...computed, ...translate(model, 'gguf')].map((tensor) =>
    withBaseType(tensor, architecture, target),
  );

  const { folder } = checkpoint;
  const rows = config.size('vocab_size');
  const written = (checkpoint.config as Config).values;
  const [card, generation, pooling] = await Promise.all([
    readCard(folder),
    readGeneration(folder, written, rows),
    readPooling(folder),
  ]);
  const request = {
    rows,
    config: config.values,
    stops: generation.stops,
    preTokenizer: target.preTokenizer,
    unusedTokens: architecture.unusedTokens,
    modelName: target.name,
    mayStrip: architecture.strippingLabel !== undefined,
  };
  const tokenizer = await readGgufTokenizer(folder, request, signal);
  const general = generalMetadata({
    card: card.values,
    savedAs: written._name_or_path,
    sourceName: target.sourceName ?? '',
    family: (tokenizer.strips && architecture.strippingLabel) || architecture.label,
    tensors,
  });
  const name = nameThatStrips(metadataString(general, 'general.name') ?? '', tokenizer.strips);
  return {
    tensors,
    metadata: new Map([
      ['general.architecture', scalarValue('string', architecture.gguf)],
      ['general.type', scalarValue('string', 'model')],
      ...general.set('general.name', scalarValue('string', name)),
      ...generation.metadata,
      ...settingsToMetadata(architecture, config, [...metadata, ...pooling.metadata]),
      ...tokenizer.metadata,
    ]),
    dropped: model.dropped,
    warnings: [
      ...model.warnings,
      ...warnings,
      ...[card, generation, pooling, tokenizer].flatMap((each) => each.warnings),
    ],
  };
}
