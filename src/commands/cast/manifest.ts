// The manifest of a cast, in the shape that MTPLX's own script gives it.

import { RUNTIME_NAME } from '../../checkpoint/side-files.js';
import type { PlannedFile, PlannedTensor } from '../../plan/plan.js';
import type { ManifestDraft } from '../../run/manifest.js';
import { TORCH_DTYPES } from '../../tensor/encoding.js';
import { compareBytewise } from '../../text/order.js';
import { type Casting, type CastSources, SHORT_NAMES } from './plan.js';

interface ManifestFacts extends Casting {
  readonly sources: CastSources;
  /** In the order of the sources, and first in the plan. */
  readonly weightFiles: readonly PlannedFile[];
  readonly sourcePath: string;
  readonly outputPath: string;
  readonly sourceRepository: string | undefined;
  readonly repoId: string | undefined;
}

/** `uint32`, as numpy and MLX spell it. */
function arrayTypeName(dtype: string): string {
  return (
    TORCH_DTYPES.get(dtype) ??
    dtype
      .toLowerCase()
      .replace(/^u(?=\d)/, 'uint')
      .replace(/^i(?=\d)/, 'int')
      .replace(/^c64$/, 'complex64')
  );
}

const isConverted = ({ dtype, view }: PlannedTensor): boolean => dtype !== view.dtype;

function tensorRow(tensor: PlannedTensor): object {
  const { name, shape, dtype, view } = tensor;
  return {
    name,
    shape,
    converted: isConverted(tensor),
    old_dtype: arrayTypeName(view.dtype),
    new_dtype: arrayTypeName(dtype),
  };
}

export function draftManifest(facts: ManifestFacts): ManifestDraft {
  const { sources, weightFiles } = facts;
  const [from, to] = [SHORT_NAMES.get(facts.from), SHORT_NAMES.get(facts.to)];
  const counts = (tensors: readonly PlannedTensor[]): object => {
    const converted = tensors.filter(isConverted).length;
    return { [`converted_${from}_to_${to}`]: converted, preserved: tensors.length - converted };
  };
  const safetensors = weightFiles.map(({ name, bytes, tensors }, index) => ({
    name,
    tensor_count: tensors.length,
    ...counts(tensors),
    source_size_bytes: sources.weightFiles[index]?.source.size,
    output_size_bytes: bytes,
    tensors: tensors.toSorted((a, b) => compareBytewise(a.name, b.name)).map(tensorRow),
  }));
  const allTensors = weightFiles.flatMap((file) => file.tensors);
  const manifest = {
    files_copied: sources.sideFiles.map(({ name, size }) => ({ kind: 'file-copy', name, size_bytes: size })),
    output_path: facts.outputPath,
    policy: `convert ${from} floating tensors to ${to}; preserve packed integer/quantized tensors`,
    repo_id: facts.repoId ?? null,
    source_path: facts.sourcePath,
    source_repo: facts.sourceRepository ?? null,
    summary: { ...counts(allTensors), shards: weightFiles.length, tensors_total: allTensors.length },
  };
  const isMtplx = sources.sideFiles.some(({ name }) => name === RUNTIME_NAME);
  return {
    name: isMtplx ? 'MTPLX_FP16_CONVERSION_MANIFEST.json' : 'conversion_manifest.json',
    manifest,
    safetensors,
  };
}
