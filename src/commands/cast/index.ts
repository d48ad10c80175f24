import { type Checkpoint, type HfCheckpoint, locationOf, originOf } from '../../checkpoint/checkpoint.js';
import { refuseCastingScales } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import { checkAffineShapes } from '../../formats/mlx/draft.js';
import { destinationAt } from '../../io/output/destination.js';
import { withoutHome } from '../../io/shown-path.js';
import { type CheckpointJob, checkJobOptions, withCheckpoint } from '../../run/job.js';
import { type WriteResult, writePlan } from '../../run/write.js';
import { type Casting, parseCasting } from './casting.js';
import { findCastSources } from './files.js';
import { draftManifest, type ManifestFacts } from './manifest.js';
import { CAST_OPTIONS, type CastOptions } from './options.js';
import { planCast } from './plan.js';

function checkCastable(checkpoint: Checkpoint, { from }: Casting): asserts checkpoint is HfCheckpoint {
  if (checkpoint.dialect === 'gguf' || checkpoint.container !== 'safetensors') {
    throw new WeightsmithError(
      'usage',
      `${locationOf(checkpoint)} is not a safetensors model. \`weightsmith convert --type\` changes its type.`,
    );
  }
  if (from === 'F32') refuseCastingScales(checkpoint);
  checkAffineShapes(checkpoint);
}

/** Changes one float type to another across a folder. Packed integers, file names and shard membership stay. */
export async function cast(source: string, destination: string, options: CastOptions = {}): Promise<WriteResult> {
  checkJobOptions(options, CAST_OPTIONS);
  const casting = parseCasting(options.from, options.to);
  const { overflow = 'error', repoId } = options;
  if (!['error', 'clamp', 'keep'].includes(overflow)) {
    throw new WeightsmithError('usage', `--overflow takes error, clamp or keep, not "${overflow}".`);
  }
  if (/\.(safetensors|gguf)$/i.test(destination)) {
    throw new WeightsmithError(
      'usage',
      `cast writes a folder, and ${destination} names a file. \`weightsmith convert --type\` writes one file.`,
    );
  }
  const output = destinationAt(destination, 'folder');
  const request = {
    command: 'cast',
    options: { from: casting.from.toLowerCase(), to: casting.to.toLowerCase(), overflow, repoId },
  };

  const run: CheckpointJob<WriteResult> = async (checkpoint, warnings, inputs) => {
    checkCastable(checkpoint, casting);
    const sources = await findCastSources(checkpoint, output.path);
    const plan = await planCast(checkpoint, sources, casting, overflow);
    const { path } = checkpoint.folder;
    const facts: ManifestFacts = {
      ...casting,
      sources,
      weightFiles: plan.files.slice(0, sources.weightFiles.length),
      sourcePath: path === undefined ? originOf(checkpoint) : withoutHome(path),
      outputPath: withoutHome(output.path),
      sourceRepository: /^hf:\/\/([^@]+)@/.exec(originOf(checkpoint))?.[1],
      repoId,
    };
    const hashedSources = sources.weightFiles.map((file) => ({
      source: file.source,
      dataStart: file.tensors[0]?.offset ?? file.source.size,
    }));
    const job = { checkpoint, destination: output, request, options, warnings, inputs, hashedSources };
    return writePlan({ ...job, manifest: draftManifest(facts) }, plan);
  };
  return withCheckpoint(source, options, run, { readsEveryFile: true });
}
