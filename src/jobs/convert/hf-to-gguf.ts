import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { hfModel } from '../../checkpoint/model.js';
import { refuseUndecodable } from '../../checkpoint/packed.js';
import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import { encodingOf, valueCount } from '../../encodings/registry.js';
import type { Architecture } from '../../models/architecture.js';
import { checkAssumptions, settingsToMetadata } from '../../models/settings.js';
import { readGgufTokenizer } from '../../models/tokenizers/index.js';
import { coincidingType } from '../../plan/repack.js';
import { translate } from '../../plan/translate.js';
import { constantView, type NamedView } from '../../plan/view.js';
import { formatParameters } from '../../text/phrases.js';
import { kept, type TypedTensor, typed } from '../draft.js';
import type { GgufDraft } from '../gguf/plan.js';
import type { Target } from './options.js';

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

/** From the content alone, so that one model gives the same bytes from any folder or URL. */
function generalMetadata(architecture: string, label: string, tensors: readonly TypedTensor[]): GgufMetadata {
  const size = formatParameters(tensors.reduce((sum, { shape }) => sum + valueCount(shape), 0));
  const entries = { architecture, type: 'model', name: `${label} ${size}`, size_label: size };
  return new Map(Object.entries(entries).map(([key, value]) => [`general.${key}`, scalarValue('string', value)]));
}

/** The model as llama.cpp's converter would write it, with its float types kept. */
export async function hfToGguf(
  checkpoint: HfCheckpoint,
  target: Target,
  signal: AbortSignal | undefined,
): Promise<GgufDraft> {
  refuseUndecodable(checkpoint, 'Use the original model.');
  const model = hfModel(checkpoint, checkAssumptions);
  const { architecture, config } = model;
  const { metadata = [], constants = [], warnings = [] } = architecture.extras?.(config) ?? {};
  const computed = constants.map(({ name, values }) => ({ name, view: constantView(values) }));
  const tensors = [...computed, ...translate(model, 'gguf')].map((tensor) =>
    withBaseType(tensor, architecture, target),
  );

  const request = {
    rows: config.size('vocab_size'),
    config: config.values,
    preTokenizer: target.preTokenizer,
    unusedTokens: architecture.unusedTokens,
    modelName: target.name,
    mayStrip: architecture.strippingLabel !== undefined,
  };
  const tokenizer = await readGgufTokenizer(checkpoint.folder, request, signal);
  const label = (tokenizer.strips && architecture.strippingLabel) || architecture.label;
  return {
    tensors,
    metadata: new Map([
      ...generalMetadata(architecture.gguf, label, tensors),
      ...settingsToMetadata(architecture, config, metadata),
      ...tokenizer.metadata,
    ]),
    dropped: model.dropped,
    warnings: [...model.warnings, ...warnings, ...tokenizer.warnings],
  };
}
