// The public API. Whatever is exported here keeps working in every later release.
export type { Progress } from './engine/feed.js';
export type { Receipt } from './engine/receipt.js';
export { type ErrorCode, type Warning, WeightsmithError } from './errors.js';
export { type AuditOptions, audit } from './jobs/audit/index.js';
export type { Audit } from './jobs/audit/record.js';
export { type CastOptions, cast } from './jobs/cast/index.js';
export { convert } from './jobs/convert/index.js';
export type { ConvertOptions } from './jobs/convert/options.js';
export { type Comparison, type DiffOptions, diff } from './jobs/diff/index.js';
export { type Inspection, type InspectOptions, inspect } from './jobs/inspect/index.js';
export type { MetadataChange } from './jobs/meta/changes.js';
export { type EditMetadataOptions, editMetadata } from './jobs/meta/edit.js';
export { getMetadata, type MetadataListing } from './jobs/meta/read.js';
export { type PackOptions, pack } from './jobs/pack/index.js';
export { type JoinOptions, join } from './jobs/parts/join.js';
export { type QuantizeOptions, quantize } from './jobs/quantize.js';
export { type ReadValuesOptions, readValues, type TensorValues } from './jobs/read-values.js';
export type { WriteResult } from './jobs/write.js';
