export { writeWhole } from '../files.js';
