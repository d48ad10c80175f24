import { type Checkpoint, type HfCheckpoint, locationOf, originOf } from '../../checkpoint/checkpoint.js';
import { refuseCastingScales } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import { checkAffineShapes } from '../../formats/mlx/draft.js';
import { withoutHome } from '../../io/local.js';
import { destinationAt } from '../../io/output/destination.js';
import { checkJobOptions, type Job, openSource } from '../../run/job.js';
import type { WriteResult } from '../../run/write.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { draftManifest } from './manifest.js';
import { CAST_OPTIONS, type CastOptions, OVERFLOW_POLICIES } from './options.js';
import { type Casting, findCastSources, parseCasting, planCast } from './plan.js';

function checkCastable(checkpoint: Checkpoint, { from }: Casting): asserts checkpoint is HfCheckpoint {
  if (checkpoint.container !== 'safetensors') {
    throw new WeightsmithError(
      'usage',
      `${locationOf(checkpoint)} is not a safetensors model. \`weightsmith convert --type\` changes its type.`,
    );
  }
  if (from === 'F32') refuseCastingScales(checkpoint);
  checkAffineShapes(checkpoint);
}

async function planJob(job: Job<CastOptions>, source: string, location: string): Promise<PlannedJob> {
  const { from, to, overflow = 'error', ...others } = job.options;
  const casting = parseCasting(from, to);
  if (!OVERFLOW_POLICIES.includes(overflow)) {
    throw new WeightsmithError('usage', `--overflow takes error, clamp or keep, not "${overflow}".`);
  }
  if (/\.(safetensors|gguf)$/i.test(location)) {
    throw new WeightsmithError(
      'usage',
      `cast writes a folder, and ${location} names a file. \`weightsmith convert --type\` writes one file.`,
    );
  }
  const destination = destinationAt(location, 'folder');
  const checkpoint = await openSource(job, source, { readsEveryFile: true });
  checkCastable(checkpoint, casting);

  const sources = await findCastSources(checkpoint, destination.path);
  const plan = await planCast(checkpoint, sources, casting, overflow);
  const { path } = checkpoint.folder;
  const manifest = draftManifest({
    ...casting,
    sources,
    weightFiles: plan.files.slice(0, sources.weightFiles.length),
    sourcePath: path === undefined ? originOf(checkpoint) : withoutHome(path),
    outputPath: withoutHome(destination.path),
    sourceRepository: /^hf:\/\/([^@]+)@/.exec(originOf(checkpoint))?.[1],
    repoId: others.repoId,
  });
  const hashedSources = sources.weightFiles.map((file) => ({
    source: file.source,
    dataStart: file.tensors[0]?.offset ?? file.source.size,
  }));
  const settled = { from: casting.from.toLowerCase(), to: casting.to.toLowerCase(), overflow, ...others };
  const request = { command: 'cast', options: recordedOptions(settled, CAST_OPTIONS) };
  return { job: { ...job, checkpoint, destination, request, hashedSources, manifest }, plan };
}

export const CAST: WritingCommand<CastOptions> = { options: CAST_OPTIONS, plan: planJob };

/** Changes one float type to another across a folder. Packed integers, file names and shard membership stay. */
export async function cast(source: string, destination: string, options: CastOptions = {}): Promise<WriteResult> {
  checkJobOptions(options, CAST_OPTIONS);
  return runCommand(CAST, source, destination, options);
}
