export { ggufShardName } from './write.js';
export { isSplitKey } from './write.js';
export { shardMetadata } from './write.js';
export { withCountLast } from './write.js';
