import { openSideFiles } from '../../checkpoint/side-files.js';
import type { Warning } from '../../errors.js';
import { checkJobOptions, openSource, withJob } from '../../run/job.js';
import type { Audit } from '../../transforms/map/audit.js';
import { AUDIT_OPTIONS, type AuditOptions } from './options.js';

/**
 * Maps a source's tensors onto a target's, from their headers. Faults are part of the result: see `fault_count`.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function audit(source: string, options: AuditOptions = {}): Promise<Audit> {
  checkJobOptions(options, AUDIT_OPTIONS);
  // Loaded late, so that importing the library does not pay for the YAML and PyTorch readers.
  const [{ mappingOf }, { withoutNormalizers }, { auditRecord, readTarget }] = await Promise.all([
    import('../../transforms/map/index.js'),
    import('../../transforms/map/normalizers.js'),
    import('../../transforms/map/audit.js'),
  ]);
  const { against, map, notes, signal } = options;
  return withJob(options, async (job) => {
    const { warnings, inputs } = job;
    const checkpoint = await openSource(job, source, { readsEveryFile: true });
    const warn = (warning: Warning): void => warnings.add([warning]);
    warnings.add(withoutNormalizers(checkpoint).filter(({ code }) => code === 'ignored-files'));
    const mapping = await mappingOf(checkpoint, map, inputs);
    const target = against === undefined ? undefined : await readTarget(against, { signal, warn });
    const sideFiles = (await openSideFiles(checkpoint)).map(({ name }) => name);
    const record = await auditRecord(checkpoint, mapping, { target, sideFiles, notes, signal });
    warnings.add(record.warnings);
    return { ...record, warnings: warnings.all };
  });
}
