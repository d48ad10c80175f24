// The GGUFs among which `fit` chooses.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { ALIGNMENT_KEY, DEFAULT_ALIGNMENT, metadataNumber } from '../../containers/gguf/values.js';
import { typesTriedByFit, typeThatFits } from '../../quant/ggml/index.js';
import { TypeChooser } from '../../recipes/choose.js';
import { isQuantizable } from '../../recipes/exemptions.js';
import { importanceOf, needsImportance } from '../../recipes/importance.js';
import { inLoaderOrder, modelTraits } from '../../recipes/mix.js';
import { PRESETS, type Preset } from '../../recipes/presets.js';
import { writableGgmlTypes } from '../../recipes/rules.js';
import { type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { encodingOf, rowLength } from '../../tensor/encoding.js';
import type { Fitting, Guidance, Space, Target } from '../shared/format.js';
import { ggufDraftOf, planGgufDraft } from './write.js';

function defaultTypes({ shape, dtype }: TypedTensor): string[] {
  return [...typesTriedByFit(rowLength(shape)), ...(dtype === 'F32' ? ['F16'] : []), dtype];
}

async function space(
  checkpoint: Checkpoint,
  target: Target,
  { matrix, signal }: Omit<Guidance, 'rules'>,
): Promise<Space> {
  const draft = await ggufDraftOf(checkpoint, target, signal);
  const tensors = draft.tensors.toSorted(inLoaderOrder);
  const model = modelTraits(draft.metadata, Boolean(matrix?.entries.size), target.followsB9222);

  function typesUnder(preset: Preset): Map<string, string> {
    const chooser = new TypeChooser({ preset }, model, tensors);
    return new Map(tensors.map((tensor) => [tensor.name, (chooser.next(tensor) ?? tensor).dtype]));
  }

  function lacksImportance(tensor: TypedTensor, dtype: string): boolean {
    if (!needsImportance({ ...tensor, dtype }) || treatmentOf(tensor.view, dtype) === 'copied') return false;
    return !importanceOf(tensor, matrix);
  }

  const usable = PRESETS.filter(
    (preset) => (matrix || !preset.needsImportance) && (model.experts > 0 || !preset.onlyExperts),
  );
  return {
    tensors,
    alignment: metadataNumber(draft.metadata, ALIGNMENT_KEY) ?? DEFAULT_ALIGNMENT,
    refines: target.refine ?? false,
    importanceOf: (tensor) => importanceOf(tensor, matrix),
    isQuantizable: (tensor) => isQuantizable(tensor, model) && encodingOf(tensor.view.dtype).decodes,
    defaultTypes,
    dtypeUnder: ({ shape }, type) => (typeThatFits(type, rowLength(shape)) === type ? type : undefined),
    fallback: ({ shape }, type) => typeThatFits(type, rowLength(shape)),
    lacksImportance,
    inGguf: (tensor) => tensor,
    presets: () => new Map(usable.map((preset) => [preset.name.toLowerCase(), typesUnder(preset)])),
    plan: async (rules) => planGgufDraft(draft, target, { rules, matrix }),
  };
}

export const ggufFitting: Fitting = {
  typesHelp: writableGgmlTypes().join(', ').toLowerCase(),
  canWrite: (type) => writableGgmlTypes().includes(type),
  space,
};
