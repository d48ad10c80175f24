// The public API. Whatever is exported here keeps working in every later release.

export { type AuditOptions, audit } from './commands/audit/index.js';
export { type CastOptions, cast } from './commands/cast/index.js';
export { convert } from './commands/convert/index.js';
export { type Comparison, type DiffOptions, diff } from './commands/diff/index.js';
export { type FitOptions, fit } from './commands/fit/index.js';
export { type Inspection, type InspectOptions, inspect } from './commands/inspect/index.js';
export { type JoinOptions, join } from './commands/join/index.js';
export type { MetadataChange } from './commands/meta/changes.js';
export { type EditMetadataOptions, editMetadata } from './commands/meta/edit.js';
export { getMetadata, type MetadataListing } from './commands/meta/read.js';
export { type PackOptions, pack } from './commands/pack/index.js';
export { type QuantizeOptions, quantize } from './commands/quantize/index.js';
export { type Verification, type VerifyOptions, verify } from './commands/verify/index.js';
export type { Progress } from './engine/feed.js';
export { type ErrorCode, type Warning, WeightsmithError } from './errors.js';
export type { FitResult } from './fit/result.js';
export type { ConvertOptions } from './formats/shared/target.js';
export { type ReadValuesOptions, readValues, type TensorValues } from './run/read-values.js';
export type { Receipt } from './run/receipt.js';
export type { WriteResult } from './run/write.js';
export type { Audit } from './transforms/audit/record.js';
