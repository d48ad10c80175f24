export { packedType } from '../../tensor/encoding.js';
